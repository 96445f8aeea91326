"""Progress on standard error: a bar on a terminal, and now and then a line elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ucxdiag.cluster.ranks import reaches_terminal
from ucxdiag.matrix.columns import Results

_SECONDS_BETWEEN_LINES = 3


@contextmanager
def show_progress(results: Results) -> Iterator[None]:
    """Show how many cells have finished, for as long as the block runs."""
    with (_bar if reaches_terminal(2) else _lines)(results) as listener:
        results.listeners.append(listener)
        try:
            yield
        finally:
            results.listeners.remove(listener)


@contextmanager
def _lines(results: Results) -> Iterator[Callable[[], None]]:
    next_line, shown = 0.0, 0

    def show() -> None:
        nonlocal next_line, shown
        if time.monotonic() >= next_line and results.finished != shown:
            next_line, shown = time.monotonic() + _SECONDS_BETWEEN_LINES, results.finished
            with suppress(OSError):
                print(
                    f"ucxdiag: {results.finished} of {results.expected} tests done", file=sys.stderr
                )

    yield show


@contextmanager
def _bar(results: Results) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = ("tests", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True, force_terminal=True)
    with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)
        yield lambda: bar.update(task, completed=results.finished, total=results.expected)
