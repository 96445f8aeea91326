"""Running the user's command once under watch, with libwatch correcting UCX as it goes."""

import asyncio
import os
from collections.abc import Sequence

from ucxdiag.model.watch import WatchResult
from ucxdiag.process import delivery
from ucxdiag.process.runner import Runner
from ucxdiag.watch.verdict import judge_run
from ucxdiag.watch.watcher import CHECK_RACES, CORRECT_UCX, Watcher


async def watch_command(command: Sequence[str], runner: Runner, *, with_races: bool) -> WatchResult:
    """Run a command on this process's streams, and return the verdict on it."""
    watcher = Watcher(runner.make_shared_folder())
    variables = watcher.prepare(
        {**CORRECT_UCX, **(CHECK_RACES if with_races else {})}, runner.timeout
    )
    launch = delivery.to_every_rank(command, os.environ, variables, runner.markers)
    try:
        ending = await runner.run_attached(launch.command, launch.environment)
    except asyncio.CancelledError:
        # A user may stop a long job once they have seen enough, and still gets a result.
        ending = None
        if task := asyncio.current_task():
            while task.uncancel():
                pass
    return judge_run(list(command), await watcher.collect(), ending, with_races=with_races)
