"""The demo: the real matrix on a stack that has the bug, where finding it is success."""

import argparse
import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from . import cuda, names

#: The report's status for each exit status that means that ucxdiag found the bug.
_FOUND = {1: "warning", 2: "critical"}


def _log(message: str) -> None:
    print(f"demo: {message}", file=sys.stderr, flush=True)


def _report_option(arguments: list[str]) -> str | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--json", nargs="?", const="")
    path: str | None = parser.parse_known_args(arguments)[0].json
    return path


def _reported_status(report: Path, not_before: float) -> str | None:
    try:
        if report.stat().st_mtime < not_before:
            return None
        return str(json.loads(report.read_bytes())["status"])
    except (OSError, ValueError, KeyError):
        return None


def _run(command: list[str], variables: dict[str, str]) -> int:
    with subprocess.Popen(command, env=variables) as launcher:
        signal.signal(signal.SIGTERM, lambda *_: launcher.terminate())
        # The terminal sends Ctrl-C to the launcher too, and its ranks need time to stop.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return launcher.returncode if launcher.returncode >= 0 else 128 - launcher.returncode


def run_matrix(arguments: list[str], variables: dict[str, str]) -> int:
    """Run the matrix in the pip stack's environment, and return the demo's exit status."""
    command = ["mpiexec", "-n", "2", "ucxdiag", "matrix", *arguments]
    device = "this machine's GPU" if cuda.has_gpu() else "an emulated CUDA driver (no GPU found)"
    _log(f"Open MPI 5 and UCX {names.PIP.ucx}, on {device}")
    _log(f"$ {shlex.join(command)}")
    state = variables.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    report = Path(_report_option(arguments) or Path(state, "ucxdiag/last.json"))
    started = time.time()
    status = _run(command, variables)
    # A launcher that fails also exits with 1, so only the report can confirm a find.
    found = status in _FOUND and _reported_status(report, started) == _FOUND[status]
    if found:
        _log(f"ucxdiag found this UCX's bug and exited with {status}, so the demo succeeded")
        _log("to go on with this stack in a shell: scripts/stack pip -- bash")
        return 0
    if status:
        _log(f"the matrix did not finish (exit status {status})")
    return status
