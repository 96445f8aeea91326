"""Seeing a command that shares our terminal to its end, without cutting any of its work short."""

import asyncio
import math
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ucxdiag.process.children import Child
from ucxdiag.text import join_names, print_message

#: Background processes get this long after the command's end, unless they use UCX. Any that last
#: longer may be daemons, which never end.
_SECONDS_FOR_BACKGROUND = 10
#: A wait that is longer than this is explained to the user.
_QUIET_SECONDS = 1.0
#: `timeout` and some batch systems send their signal twice, to the process and then to its group.
_SECONDS_FOR_ECHO = 0.3
_POLL_SECONDS = 0.05


class AttachedCommand:
    """A running command in this process's group. `find_processes` lists all that it started."""

    def __init__(self, child: Child, find_processes: Callable[[], list[int]]) -> None:
        self._child, self._find_processes = child, find_processes
        #: A process that dies of any signal to our group, which shows that the command got it too.
        self._witness: Child | None = None
        with suppress(OSError):
            self._witness = Child(["sleep", "1000000000"], {"PATH": os.defpath}, attached=True)

    async def wait(self, seconds: float | None = None) -> bool:
        """Wait for the command and its work in the background. Return False if time ran out."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + (math.inf if seconds is None else seconds)
        if await self._child.wait(seconds) is None:
            return False
        ended, is_explained = clock(), False
        while left := self._find_processes():
            if clock() > min(deadline, ended + _SECONDS_FOR_BACKGROUND):
                # After a failure, ranks that are left over may wait for ever for their peers.
                if self._child.status or not any(map(_has_loaded_ucx, left)):
                    break
                if clock() > deadline:
                    return False
            if clock() > ended + _QUIET_SECONDS and not is_explained:
                print_message(f"the command has ended; waiting for {_name(left)}")
                is_explained = True
            await asyncio.sleep(_POLL_SECONDS)
        return True

    def announce_survivors(self) -> None:
        """Tell the user of any of the command's processes that will outlive this one."""
        if left := self._find_processes():
            print_message(f"leaving {_name(left)} running, no longer watched")

    async def pass_on(self, number: signal.Signals) -> None:
        """See that the command gets a signal that came to us once, and wait for it to end.

        It may need long to save its work, and a launcher that is signalled twice does not clean up.
        """
        pause = asyncio.create_task(asyncio.sleep(_SECONDS_FOR_ECHO))
        while not pause.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([pause])
        if self._witness is None or self._witness.status is None:
            self.send(number)
        message = "waiting for the program to stop; interrupt again to kill it"
        notice = asyncio.get_running_loop().call_later(_QUIET_SECONDS, print_message, message)
        try:
            await self.wait()
        finally:
            notice.cancel()

    def send(self, number: signal.Signals, *, in_any_group: bool = False) -> None:
        """Signal the command's processes: by default those in our group, as a terminal would."""
        running = [self._child.pid] if self._child.status is None else []
        for pid in {*running, *self._find_processes()}:
            with suppress(OSError):
                if in_any_group or pid in running or os.getpgid(pid) == os.getpgrp():
                    os.kill(pid, number)

    async def close(self) -> None:
        """End the helper process."""
        if self._witness:
            self._witness.kill()
            await self._witness.wait()


def _has_loaded_ucx(pid: int) -> bool:
    with suppress(OSError):
        return b"/libucp" in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def _name(pids: list[int]) -> str:
    count = "1 background process" if len(pids) == 1 else f"{len(pids):,} background processes"
    return f"{count} (pid {join_names(map(str, pids), 3)})"
