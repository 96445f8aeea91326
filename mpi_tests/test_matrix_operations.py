"""Every operation besides a plain send."""

import subprocess

import pytest
from matrix_support import (
    MPI_OPERATIONS,
    NEW,
    OLD,
    RECENT,
    each,
    matrix,
    misbehaving,
    no_search,
    only,
    processes_with,
)


def results(run):
    return {cell["operation"]: (cell["verdict"], cell["finding"]) for cell in run.cells(site=True)}


@pytest.mark.alone
def test_a_current_stack_does_all_that_mpi_supports(stack, tmp_path):
    unsupported = ("iallreduce", "ireduce", "accumulate", "reduce-local")
    supported = [name for name in MPI_OPERATIONS if name not in unsupported]
    run = matrix(stack, NEW, tmp_path, *only("driver", operations=supported))
    assert results(run) == dict.fromkeys(supported, ("pass", None))
    measured = run.cells(site=True, operation="bandwidth")[0]["bandwidth"]
    assert 0 < measured["low"] <= measured["median"] <= measured["high"]
    assert 50 < run.cells(operation="latency")[0]["latency_ns"] < 50_000
    assert run.cells(operation="reuse")[0]["detected"] == "host"


def test_a_non_blocking_reduction_that_was_named_is_critical_and_mpis_fault(stack, tmp_path):
    run = matrix(stack, RECENT, tmp_path, *only("host", "driver", operations=["iallreduce"]))
    assert run.verdicts(site=True) == {"host": "pass", "driver": "segfault"}
    assert run.status == 2 and run.findings["gpu-op-unsupported"]["layer"] == "MPI"
    assert run.report["recommendation"] is None


def test_an_mpi_with_its_gpu_support_off_is_not_ucxs_fault(stack, tmp_path):
    options = only("driver", operations=["send", "allreduce"])
    run = matrix(stack, RECENT, tmp_path, *options, env={"OMPI_MCA_opal_cuda_support": "false"})
    assert results(run) == {"send": ("pass", None), "allreduce": ("segfault", "mpi-not-cuda-aware")}
    assert run.change == {"OMPI_MCA_opal_cuda_support": None}


def test_a_send_to_oneself_shows_the_founding_bug(stack, tmp_path):
    options = [*only("driver-dlsym", operations=["self", "no-context"]), *no_search(tmp_path)]
    run = matrix(stack, OLD, tmp_path, *options)
    assert results(run)["self"] == results(run)["no-context"] == ("segfault", "memtype-misdetect")


def test_a_missing_context_is_not_taken_for_a_missed_allocation(stack, tmp_path):
    run = matrix(stack, "ompi4-ucx1.16", tmp_path, *only("driver", operations=["no-context"]))
    assert results(run)["no-context"][1] == "no-cuda-context"
    assert run.report["recommendation"] is None


@pytest.mark.alone
def test_the_cost_of_a_fix_is_measured(stack, tmp_path):
    run = matrix(stack, OLD, tmp_path, *only("driver", "driver-dlsym", operations=["bandwidth"]))
    assert run.change == {"UCX_MEMTYPE_CACHE": "n"}
    assert 0.05 < run.report["recommendation"]["bandwidth_ratio"] < 20
    assert 0.3 < run.report["recommendation"]["latency_ratio"] < 30
    assert f"({run.report['recommendation']['latency']['fix_ns']:,} ns instead of" in run.text


def test_mixed_allocators_fail_on_the_side_that_is_misdetected(stack, tmp_path):
    options = ["--preset", "full", "--transport", "mpi", "--order", "after-traffic"]
    options += [*each("--allocator", "host", "pitched"), "--operation", "send"]
    run = matrix(stack, RECENT, tmp_path, *options, env={"UCX_MEMTYPE_CACHE": "n"})
    mixed = run.verdicts(by="purpose", allocator="pitched", peer_allocator="host")
    assert mixed == {"site": "pass", "bare": "segfault", "drop": "segfault"}


def test_quick_is_no_go_where_only_a_collective_crashes(stack, tmp_path):
    shipped = {"OMPI_MCA_opal_cuda_support": "0", "UCX_MEMTYPE_CACHE": "n"}
    run = matrix(stack, "ompi5-ucx1.22", tmp_path, *only("driver", operations=()), env=shipped)
    assert results(run)["allreduce"] == ("segfault", "mpi-not-cuda-aware")
    assert run.status == 2 and "(allreduce)" in run.report["summary"]


def test_a_thread_with_no_context_gets_wrong_data_from_ucx_1_16(stack, tmp_path):
    run = matrix(stack, "ompi4-ucx1.16", tmp_path, *only("driver", "async", operations=()))
    threaded = run.verdicts(site=True, operation="thread")
    assert threaded == {"driver": "segfault", "async": "corrupt"}
    assert run.status == 1 and run.report["recommendation"] is None
    assert "UCX 1.16.0 cannot serve programs that send from a thread" in run.text


@pytest.mark.alone
def test_waiting_for_a_turn_to_be_timed_is_no_hang(stack, tmp_path):
    """The send hangs for the whole timeout, and the timed pair may not go before it has ended."""
    options = [*only("driver", operations=["latency", "send"]), *no_search(tmp_path)]
    env = misbehaving(tmp_path) | {"MISBEHAVE": "hang"}
    run = matrix(stack, RECENT, tmp_path, *options, "--timeout", "3", env=env)
    (timed,) = run.cells(operation="latency")
    assert (timed["verdict"], timed["runs"]) == ("pass", 1) and timed["seconds"] > 3


def test_crowded_workers_of_a_rank_import_from_one_process(stack, tmp_path):
    started = tmp_path / "exporters"
    (tmp_path / "count.c").write_text(
        "#include <stdio.h>\n#include <string.h>\n"
        "__attribute__((constructor)) static void note(int count, char **words) {\n"
        '    if (count > 4 && strstr(words[4], "cuIpcGetMemHandle"))\n'
        f'        fputs("x", fopen("{started}", "a")), fflush(NULL);\n}}\n'
    )
    subprocess.run(
        ["cc", "-shared", "-fPIC", "count.c", "-o", "count.so"], cwd=tmp_path, check=True
    )
    env = {"LD_PRELOAD": tmp_path / "count.so", "UCX_MEMTYPE_CACHE": "n"}
    options = [*only("ipc-import"), *each("--order", "alloc-first", "init-first", "after-traffic")]
    run = matrix(stack, RECENT, tmp_path, *options, env=env)
    assert [cell["verdict"] for cell in run.cells()] == ["pass"] * 3
    assert started.read_text() == "xx"
    assert not processes_with(f"LD_PRELOAD={env['LD_PRELOAD']}")
