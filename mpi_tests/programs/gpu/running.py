"""Run a job with a time limit, by itself or under `ucxdiag watch`."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: Jobs that run side by side would otherwise all be bound to the same two cores.
UNBOUND = {"OMPI_MCA_hwloc_base_binding_policy": "none"}


@dataclass
class Outcome:
    """What came of one job."""

    #: It is None if the job ran out of time.
    status: int | None
    seconds: float
    stdout: str
    stderr: str
    #: What `watch --json` wrote. It is empty if nothing was written.
    result: dict[str, Any]

    @property
    def races(self) -> list[dict[str, Any]]:
        """Return the races that `watch` reported."""
        return self.result.get("races", [])

    def describe(self) -> str:
        """Return the status, the time and every race on one line."""
        status = "timeout" if self.status is None else self.status
        parts = [f"status {status}", f"{self.seconds:.1f} s"]
        if self.result.get("program_exit"):
            parts.append(f"program exit {self.result['program_exit']}")
        if self.status and not self.races:
            parts += [finding["id"] for finding in self.result.get("findings", [])]
        parts += [
            f"[rank {race['rank']} {race['kind']} {'proved' if race.get('proved') else 'unproved'}"
            f" x{race.get('times')} used {','.join(race['used_at'][:2])}"
            f" work {','.join(race['work_at'][:2])}]"
            for race in self.races
        ]
        return "  ".join(parts)

    def tail(self, count: int = 12) -> str:
        """Return the last lines of the job's stderr, indented."""
        lines = [line for line in self.stderr.splitlines() if line.strip()]
        return "\n".join(f"      | {line[:160]}" for line in lines[-count:])


def _end_session(leader: subprocess.Popen[bytes]) -> None:
    """End a job. Launchers give each rank a process group, so the whole session is searched."""
    leader.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        leader.wait(3)
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(entry.name)) == leader.pid:
                os.kill(int(entry.name), signal.SIGKILL)
    leader.wait()


def run(program: Sequence[object], watch_options: Sequence[str] | None, limit: float) -> Outcome:
    """Run the program on two ranks. With None for `watch_options`, it runs without `watch`."""
    with tempfile.TemporaryDirectory() as folder:
        result, stdout, stderr = (Path(folder, name) for name in ("result.json", "out", "err"))
        command = ["mpiexec", "-n", "2", *map(str, program)]
        if watch_options is not None:
            command = ["ucxdiag", "watch", "--json", str(result), *watch_options, "--", *command]
        start = time.monotonic()
        with stdout.open("wb") as out, stderr.open("wb") as err:
            job = subprocess.Popen(
                command,
                cwd=folder,
                # Open MPI jobs that start together can collide in a shared session directory.
                env={**UNBOUND, "OMPI_MCA_orte_tmpdir_base": folder, **os.environ},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        try:
            status = job.wait(limit)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if job.poll() is None:
                _end_session(job)
        return Outcome(
            status,
            time.monotonic() - start,
            stdout.read_text(errors="replace"),
            stderr.read_text(errors="replace"),
            json.loads(result.read_text() or "{}") if result.exists() else {},
        )
