"""Progress on standard error: a bar on a terminal, and now and then a line elsewhere."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ucxdiag.launch.messages import Survey
from ucxdiag.matrix.results import Results

_LAUNCHERS = ("mpiexec", "mpirun", "orterun", "prterun", "mpiexec.hydra", "mpiexec.openmpi")
_SECONDS_BETWEEN_LINES = 3


def reaches_terminal(descriptor: int) -> bool:
    """A rank's own streams say nothing: Open MPI always gives it a terminal, and Hydra never."""
    if os.environ.get("TERM", "dumb") == "dumb":
        return False
    pid = os.getppid()
    with suppress(OSError, ValueError):
        for _ in range(3):
            if Path(f"/proc/{pid}/comm").read_text().strip() in _LAUNCHERS:
                return os.readlink(f"/proc/{pid}/fd/{descriptor}").startswith(
                    ("/dev/pts/", "/dev/tty")
                )
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return os.isatty(descriptor) and "OMPI_COMM_WORLD_RANK" not in os.environ


def mention_binding(surveys: Iterable[Survey]) -> None:
    """Workers stay on their rank's cores, and Open MPI gives each of two ranks only one."""
    cores = [len(survey.cpus) for survey in surveys]
    if cores == [1, 1] and (os.cpu_count() or 1) > 4:
        hint = "each rank is bound to one core; with --bind-to none, more cells run at once"
        print(f"ucxdiag: {hint}", file=sys.stderr)


@contextmanager
def showing_progress(results: Results) -> Iterator[None]:
    with (_bar if reaches_terminal(2) else _lines)(results) as listener:
        results.listeners.append(listener)
        try:
            yield
        finally:
            results.listeners.remove(listener)


@contextmanager
def _lines(results: Results) -> Iterator[Callable[[], None]]:
    next_line = 0.0

    def show() -> None:
        nonlocal next_line
        if time.monotonic() >= next_line:
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            with suppress(OSError):
                print(
                    f"ucxdiag: {results.finished} of {results.expected} cells done", file=sys.stderr
                )

    yield show


@contextmanager
def _bar(results: Results) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("cells", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True, force_terminal=True)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)
        yield lambda: bar.update(task, completed=results.finished, total=results.expected)
