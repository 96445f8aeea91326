"""Running `ucxdiag matrix` on a stack, and reading what it leaves."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from rig.gpu_packages import has_cupy
from support import verdict_line

from ucxdiag.axes import OPERATIONS

PROGRAMS = Path(__file__).parent / "programs"
SEND = Path(__file__).parent / "rig/programs/send_device_buffer.py"
MPIEXEC = ["mpiexec", "-n", "2"]
OLD, NEW = "ompi4-ucx1.9", "ompi4-ucx1.22"
#: For tests that need no particular UCX. It starts programs twice as fast as NEW, and has the
#: same faults, except that it also fails the operation `own-context`.
RECENT = "ompi4-ucx1.20"
EVERY_MPI = [NEW, "ompi5-ucx1.22", "mpich-ucx1.22"]
MPI_OPERATIONS = [name for name, operation in OPERATIONS.items() if operation.runs_over("mpi")]
QUICK = ["--preset", "quick", "--transport", "mpi"]
SENDS = ["--operation", "send"]
#: Without this, an older NIXL crashes at exit on a machine that has librdmacm.
CLEAN_EXIT = {"UCX_MODULES": "^rdmacm"}


def each(flag, *names):
    """Return the flag once for each name, as `--flag a --flag b`."""
    return [word for name in names for word in (flag, name)]


def only(*allocators, operations=("send",)):
    """Return options for the quick preset over MPI, with only these allocators and operations.

    With `operations=()`, the preset keeps its own.
    """
    return [*QUICK, *each("--allocator", *allocators), *each("--operation", *operations)]


def no_search(folder):
    """Return options that accept every failure, which saves the runs that look for a fix."""
    plan = folder / "accept.toml"
    plan.write_text('[[known_failures]]\ncell = "*"\nreason = "expected"\n')
    return ["--plan", plan]


@dataclass
class Run:
    """A finished `ucxdiag matrix`, with the path of its report."""

    process: subprocess.CompletedProcess
    path: Path

    @property
    def status(self):
        return self.process.returncode

    @property
    def text(self):
        """Standard output, without its line wrapping."""
        return " ".join(self.process.stdout.split())

    @property
    def verdict(self):
        """The line of the screen that gives the verdict."""
        return verdict_line(self.process.stdout)

    @property
    def report(self):
        assert self.path.exists(), self.process.stderr
        return json.loads(self.path.read_text())

    @property
    def findings(self):
        """The report's findings, by id."""
        return {found["id"]: found for found in self.report["findings"]}

    @property
    def change(self):
        """The verified fix, with None as the value of a variable that it unsets."""
        advice = self.report["recommendation"]
        assert advice and advice["verified"], self.process.stdout
        return advice["set"] | dict.fromkeys(advice["unset"])

    def cells(self, **fields):
        """Return the report's cells that have these values."""
        cells = self.report["cells"]
        return [cell for cell in cells if all(cell[key] == value for key, value in fields.items())]

    def verdicts(self, by="allocator", **fields):
        """Return the verdicts of the cells that have these values, keyed by the field `by`."""
        return {cell[by]: cell["verdict"] for cell in self.cells(**fields)}


def matrix(stack, name, folder, *options, launcher=MPIEXEC, env=None, timeout=300):
    """Run `ucxdiag matrix` on the named stack, in `folder`."""
    path = folder / f"report-{time.monotonic_ns()}.json"
    command = [*launcher, "ucxdiag", "matrix", *options, "--verbose", "--json", path]
    return checked(stack(name, *command, env=env, timeout=timeout, cwd=folder), path)


def on_hosts(cluster, folder, *options, launcher=None, env=None):
    """Run `ucxdiag matrix` on test hosts, by default with one rank on each."""
    path = folder / f"report-{time.monotonic_ns()}.json"
    command = [
        *(launcher or cluster.mpiexec()),
        "ucxdiag",
        "matrix",
        *options,
        "--verbose",
        "--json",
        path,
    ]
    return checked(cluster.run(*command, env=env, cwd=folder), path)


def checked(process, path):
    """Return the Run of a finished matrix, after checking that ucxdiag itself did not fail."""
    assert "Traceback" not in process.stderr, process.stderr
    assert "internal error" not in process.stderr, process.stderr
    return Run(process, path)


def misbehaving(folder):
    """Build programs/misbehave.c, and return the variables that preload it."""
    library = folder / "misbehave.so"
    source = PROGRAMS / "misbehave.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return {"LD_PRELOAD": library, "MISBEHAVE_MARK": folder / "misbehaved"}


def skip_without_cupy():
    """Skip even in CI, since nothing can be installed to make the test run."""
    if not has_cupy():
        pytest.skip("the CuPy that runs on the emulated driver has no wheel for this Python")


def processes_with(variable):
    """Return, by pid, the command lines of the processes that have `NAME=value` set."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(variable) in (entry / "environ").read_bytes().split(b"\0"):
                command = (entry / "cmdline").read_bytes().replace(b"\0", b" ")
                found[int(entry.name)] = command.decode()
        except OSError:
            continue
    return found


def finished_cells(path):
    """Return the cells that a running matrix has saved so far."""
    return json.loads(path.read_text())["cells"] if path.exists() else []
