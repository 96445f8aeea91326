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
_POLL_SECONDS = 0.3


def run_loop(work: Awaitable[_T]) -> _T:
    """Run `work` on a new event loop, and return its result.

    asyncio.run by itself prints a traceback if a signal comes while it closes its loop.
    """

    async def main() -> _T:
        try:
            return await work
        finally:
            signal.set_wakeup_fd(-1)

    return asyncio.run(main())


@contextmanager
def default_signals() -> Iterator[None]:
    """Let SIGINT, SIGTERM and SIGHUP kill the process during a call that may block.

    The event loop's handlers would not run until the call had returned.
    """
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    for number, handler in handlers.items():
        signal.signal(number, signal.SIG_DFL if callable(handler) else handler)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


async def run_until_stopped(
    work: Awaitable[object], *, launched: bool = False, interactive: bool = False
) -> str | None:
    """Run `work` until it ends or a signal cancels it. Return what stopped it, if anything did.

    With `launched`, the end of the launcher stops it too. Launchers repeat their signals, so those
    after the first are ignored, and the clean-up finishes. An `interactive` command gets signals
    from its user: a second one cuts the clean-up short, and one that was ignored stays ignored.
    The cancellation's message is the signal's name.
    """
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    causes: list[str] = []

    def stop(cause: str) -> None:
        if interactive or not causes:
            causes.append(cause)
            task.cancel(cause)

    async def watch_launcher() -> None:
        """A launcher that is killed may leave its ranks running, with nobody to read them."""
        parent, stderr_closed = os.getppid(), select.poll()
        stderr_closed.register(2, 0)  # With no events asked for, only an error or a hang-up counts.
        while os.getppid() == parent and not stderr_closed.poll(0):
            await asyncio.sleep(_POLL_SECONDS)
        stop("the end of its launcher")

    for number in _SIGNALS:
        may_be_ignored = interactive or number == signal.SIGHUP  # nohup ignores SIGHUP.
        if not (may_be_ignored and signal.getsignal(number) == signal.SIG_IGN):
            loop.add_signal_handler(number, stop, number.name)
    watcher = asyncio.create_task(watch_launcher() if launched else asyncio.sleep(0))
    try:
        with suppress(asyncio.CancelledError):
            await task
    finally:
        watcher.cancel()
    return causes[0] if causes else None
