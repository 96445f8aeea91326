"""Running the user's command once under watch, with libwatch correcting UCX as it goes."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from ucxdiag.errors import UserError
from ucxdiag.model.watch import WatchResult
from ucxdiag.process import delivery
from ucxdiag.process.runner import Runner
from ucxdiag.watch.verdict import judge_run
from ucxdiag.watch.watcher import CHECK_RACES, CORRECT_UCX, Watcher

_REFRESH_SECONDS = 3
#: In a large job, reading every rank's records takes at most one part in this many of the time.
_REFRESH_SHARE = 10


async def watch_command(
    command: Sequence[str],
    runner: Runner,
    *,
    with_races: bool,
    on_progress: Callable[[WatchResult], None] | None = None,
) -> WatchResult:
    """Run a command on this process's streams, and return the verdict on it.

    `on_progress` is given the verdict so far every few seconds, since a server never ends.
    """

    judge = partial(judge_run, list(command), with_races=with_races)

    async def report_progress(callback: Callable[[WatchResult], None]) -> None:
        pause: float = _REFRESH_SECONDS
        while True:
            await asyncio.sleep(pause)
            start = time.monotonic()
            # The program goes on whatever becomes of the files, and the end reports any error.
            with suppress(OSError, UserError):
                recording = await watcher.read_so_far()
                callback(await asyncio.to_thread(judge, recording, None, running=True))
            pause = max(_REFRESH_SECONDS, _REFRESH_SHARE * (time.monotonic() - start))

    watcher = Watcher(runner.make_shared_folder(), runner.scratch)
    variables = watcher.prepare(
        {**CORRECT_UCX, **(CHECK_RACES if with_races else {})}, runner.timeout
    )
    launch = delivery.to_every_rank(command, os.environ, variables, runner.markers)
    reporter = asyncio.create_task(report_progress(on_progress)) if on_progress else None
    try:
        ending = await runner.run_attached(launch.command, launch.environment)
    except asyncio.CancelledError:
        # A user may stop a long job once they have seen enough, and still gets a result.
        ending = None
        if task := asyncio.current_task():
            while task.uncancel():
                pass
    finally:
        if reporter:
            reporter.cancel()
    return judge(await watcher.collect(), ending)
