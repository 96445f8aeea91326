"""The scripts that `ucxdiag repro` writes, run on real stacks."""

import json
import re
from functools import cache

import pytest
from matrix_support import MPI_OPERATIONS, NEW, OLD, RECENT, skip_without_cupy

FIX = {"UCX_MEMTYPE_CACHE": "n"}
RELOC = {"UCX_MEM_CUDA_HOOK_MODE": "reloc"}


@cache
def real_stack(stack, name):
    return json.loads(stack(name, "ucxdiag", "doctor", "--format", "json").stdout)["stack"]


@pytest.fixture
def run_cell(stack, tmp_path):
    """Writes a report of one cell on a real stack, and runs that cell's script."""

    def run(name, allocator, *, env=None, **fields):
        cell = {"id": "cell", "transport": "mpi", "order": "after-traffic", "operation": "send"}
        cell |= {"allocator": allocator, "site": True, "settings": {}, "verdict": "segfault"}
        cell |= fields
        report = {"status": "critical", "complete": True, "emulated": True, "cells": [cell]}
        report |= {"schema_version": 1, "stack": real_stack(stack, name)}
        (tmp_path / "report.json").write_text(json.dumps(report))
        script = "ucxdiag repro report.json cell -o out >&2 && sh out/run.sh"
        return stack(name, "sh", "-c", script, cwd=tmp_path, env=env, timeout=120)

    return run


def outcome(done):
    text = done.stdout + done.stderr
    if done.returncode == 0 and text.count("every byte arrived") == 2:
        return "pass"
    in_ucx = re.search(r"Caught signal 11.*\b(ucp|uct)_\w+", text, re.DOTALL)
    return "segfault" if done.returncode and in_ucx else text


def test_a_cell_of_a_real_run_crashes_the_same_way_and_passes_with_the_fix(stack, tmp_path):
    matrix = ["matrix", "--preset", "quick", "--transport", "mpi", "--allocator", "driver-dlsym"]
    matrix += ["--operation", "send"]
    assert stack(OLD, "ucxdiag", *matrix, "--json", tmp_path / "r.json").returncode == 2

    def run(cell):
        script = f"ucxdiag repro r.json {cell} -o out >&2 && sh out/run.sh"
        return stack(OLD, "sh", "-c", script, cwd=tmp_path)

    crash, cells = run("driver-dlsym/site"), json.loads((tmp_path / "r.json").read_text())["cells"]
    frames = next(cell["crash"]["frames"] for cell in cells if cell["site"] and cell["crash"])
    functions = re.findall(r"\((uc[pt]_\w+)", " ".join(frames))
    assert outcome(crash) == "segfault"
    assert functions
    assert all(function in crash.stdout + crash.stderr for function in functions)
    assert functions[0] in (tmp_path / "out/bug-report.md").read_text()
    assert outcome(run("driver-dlsym/UCX_MEMTYPE_CACHE=n")) == "pass"


@pytest.mark.parametrize(
    ("allocator", "expected"),
    [
        *((name, "pass") for name in ("host", "pinned", "driver", "runtime")),
        *((name, "segfault") for name in ("runtime-dlsym", "cuda-python", "async", "vmm")),
    ],
)
def test_each_allocator_reaches_cuda_in_its_own_way(run_cell, allocator, expected):
    assert outcome(run_cell(OLD, allocator)) == expected


@pytest.mark.parametrize("allocator", ["async-ptsz", "pitched", "pool-ptsz", "graph", "ipc-import"])
def test_the_edge_allocators_crash_a_new_ucx_and_the_fix_cures_them(run_cell, allocator):
    assert outcome(run_cell(NEW, allocator)) == "segfault"
    assert outcome(run_cell(NEW, allocator, settings=FIX)) == "pass"


def test_cupy_memory_arrives(run_cell):
    skip_without_cupy()
    assert outcome(run_cell(NEW, "cupy")) == "pass"


def test_the_order_is_the_cell_s(run_cell):
    assert outcome(run_cell(OLD, "driver-dlsym", order="alloc-first")) == "pass"
    assert outcome(run_cell(OLD, "driver-dlsym", order="init-first")) == "segfault"


def test_the_second_rank_has_its_own_allocator(run_cell):
    assert outcome(run_cell(OLD, "host", peer_allocator="driver-dlsym")) == "segfault"


@pytest.mark.parametrize("operation", [name for name in MPI_OPERATIONS if name != "send"])
def test_each_operation_delivers_its_data(run_cell, operation):
    on_host = ("iallreduce", "ireduce", "accumulate", "reduce-local", "latency")
    allocator = "host" if operation in on_host else "driver-dlsym"
    name = NEW if operation == "own-context" else RECENT
    # Open MPI 4.1.1 starts its own CUDA support only with this BTL.
    smcuda = {"OMPI_MCA_btl": "self,smcuda"}
    assert outcome(run_cell(name, allocator, operation=operation, settings=smcuda)) == "pass"


def test_ucxx_needs_no_launcher(run_cell):
    crash = run_cell(
        NEW, "driver-dlsym", transport="ucxx", settings=RELOC | {"UCX_MEMTYPE_CACHE": "try"}
    )
    assert (outcome(crash), crash.returncode) == ("segfault", 139)
    assert outcome(run_cell(NEW, "driver-dlsym", transport="ucxx", settings=RELOC | FIX)) == "pass"


def test_a_misdetection_that_does_not_crash_still_fails(run_cell):
    done = run_cell(NEW, "managed", verdict="misdetected", settings=RELOC)
    assert done.returncode
    assert "RuntimeError: UCX takes GPU memory for host memory" in done.stderr
    assert outcome(run_cell(NEW, "managed", verdict="misdetected")) == "pass"


def test_the_command_forces_mpich_onto_ucx(run_cell):
    bypass = {"MPIR_CVAR_NOLOCAL": "0", "MPIR_CVAR_CH4_NETMOD": "ofi"}
    assert (
        outcome(run_cell("mpich-ucx1.22", "driver-dlsym", settings=RELOC, env=bypass)) == "segfault"
    )
