"""The inventory survives libraries that misbehave, each built here from a line or two of C."""

import os
import signal
import subprocess
import sys
import time

import pytest
from support import running, wait_for

from ucxdiag.inventory.host import take_inventory
from ucxdiag.inventory.probes.libmpi import find_mpiexec
from ucxdiag.process.stopping import run_loop

CRASH = "*(volatile int *)0 = 1;"
HANG = (
    'FILE *f = fopen(getenv("PID"), "w"); fprintf(f, "%d", getpid()); fclose(f); for (;;) pause();'
)
FLOOD = 'for (;;) puts("{\\"done\\": true}");'


@pytest.fixture
def broken(tmp_path):
    """An environment in which a library does something as it loads."""

    def build(library, statements):
        source = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "unistd"))
        source += f"__attribute__((constructor)) void load(void) {{ {statements} }}"
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / library]
        subprocess.run(command, input=source, text=True, check=True)
        paths = {"LD_LIBRARY_PATH": tmp_path, "MPI4PY_LIBMPI": tmp_path, "PID": tmp_path / "pid"}
        return os.environ | {name: str(path) for name, path in paths.items()}

    return build


@pytest.mark.parametrize(
    ("library", "part"), [("libmpi.so", "mpi"), ("libucp.so.0", "ucx"), ("libcuda.so.1", "cuda")]
)
def test_a_crash_costs_only_that_part(broken, tmp_path, monkeypatch, library, part):
    monkeypatch.chdir(tmp_path)
    host = run_loop(take_inventory(broken(library, CRASH))).host
    problems = {name: getattr(host, name).problem or "" for name in ("mpi", "ucx", "cuda")}
    assert [name for name in problems if "crashed (Segmentation fault)" in problems[name]] == [part]
    assert list(tmp_path.glob("core*")) == []


@pytest.mark.parametrize("statements", [HANG, FLOOD], ids=["silent", "flooding"])
def test_a_hang_ends_at_the_deadline(broken, statements):
    environment, start = broken("libcuda.so.1", statements), time.monotonic()
    cuda = run_loop(take_inventory(environment, timeout=1)).host.cuda
    assert "did not finish within 1 s" in cuda.problem
    assert time.monotonic() - start < 5


def test_a_probe_dies_with_its_parent(broken, tmp_path):
    program = (
        "import asyncio, os, ucxdiag.inventory.host as i; asyncio.run(i.take_inventory(os.environ))"
    )
    pid = tmp_path / "pid"
    with subprocess.Popen(
        [sys.executable, "-c", program], env=broken("libcuda.so.1", HANG)
    ) as parent:
        wait_for(lambda: pid.exists() and pid.read_text())
        parent.send_signal(signal.SIGKILL)
    wait_for(lambda: not running(pid.read_text()), 20)


def test_python_files_in_the_working_directory_are_not_imported(tmp_path, monkeypatch):
    (tmp_path / "msgspec.py").write_text("open('imported', 'w')")
    monkeypatch.chdir(tmp_path)
    run_loop(take_inventory(os.environ))
    assert not (tmp_path / "imported").exists()


def test_an_mpiexec_on_the_path_must_be_of_the_same_mpi(tmp_path, monkeypatch):
    banners = {
        "a": "HYDRA build details:",
        "b": "mpiexec (OpenRTE) 4.1.6",
        "c": "mpirun (Open MPI) 5.0.8",
    }
    for folder, banner in banners.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mpiexec").write_text(f"#!/bin/sh\necho '{banner}'\n")
        (tmp_path / folder / "mpiexec").chmod(0o755)
    monkeypatch.setenv("PATH", ":".join(str(tmp_path / folder) for folder in banners))
    library = str(tmp_path / "elsewhere/lib/libmpi.so")
    assert find_mpiexec(library, open_mpi=True, major=5) == str(tmp_path / "c/mpiexec")
    assert find_mpiexec(library, open_mpi=False, major=4) == str(tmp_path / "a/mpiexec")
    assert find_mpiexec(library, open_mpi=True, major=3) is None
