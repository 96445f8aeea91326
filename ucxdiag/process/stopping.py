"""Running a command's event loop, and stopping it early: on a signal, or when its launcher dies."""

import asyncio
import os
import select
import signal
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

_T = TypeVar("_T")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SECONDS_BETWEEN_LOOKS = 0.3


def run_loop(work: Awaitable[_T]) -> _T:
    """Like asyncio.run, which prints a traceback if a signal comes while it closes its loop."""

    async def main() -> _T:
        try:
            return await work
        finally:
            signal.set_wakeup_fd(-1)

    return asyncio.run(main())


@contextmanager
def default_signals() -> Iterator[None]:
    """For a call that may block: the loop's handlers would not run until it had returned."""
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    for number, handler in handlers.items():
        signal.signal(number, signal.SIG_DFL if callable(handler) else handler)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


async def until_stopped(
    work: Awaitable[object], *, launched: bool = False, interactive: bool = False
) -> str | None:
    """Returns what stopped the work, if anything did.

    Launchers repeat their signals, so later ones let the clean-up finish. An `interactive` command
    has them from its user: there they cut it short, and any signal that came ignored stays so.
    """
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    causes: list[str] = []

    def stop(cause: str) -> None:
        if interactive or not causes:
            causes.append(cause)
            task.cancel()

    async def watch_launcher() -> None:
        """A launcher that is killed may leave its ranks running, with nobody to read them."""
        parent, errors = os.getppid(), select.poll()
        errors.register(2, 0)
        while os.getppid() == parent and not errors.poll(0):
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        stop("the end of its launcher")

    for number in _SIGNALS:
        may_be_ignored = interactive or number == signal.SIGHUP  # As nohup asks.
        if not (may_be_ignored and signal.getsignal(number) == signal.SIG_IGN):
            loop.add_signal_handler(number, stop, number.name)
    watcher = asyncio.create_task(watch_launcher() if launched else asyncio.sleep(0))
    try:
        with suppress(asyncio.CancelledError):
            await task
    finally:
        watcher.cancel()
    return causes[0] if causes else None
