"""`python -m ucxdiag.worker DESCRIPTOR PARENT`: one side of a pair, started by its supervisor."""

import os
import re
import sys

from ucxdiag.errors import Corrupt, Unavailable
from ucxdiag.model.cell import Verdict
from ucxdiag.model.worker_protocol import Outcome
from ucxdiag.native import native_library, preload
from ucxdiag.worker.channel import Channel
from ucxdiag.worker.session import Session


def main(descriptor: int, parent: int) -> None:
    channel = Channel(descriptor)
    session = Session(channel.read_order(), channel)
    try:
        native_library("crash").ucxdiag_die_with_parent()
        if os.getppid() != parent:
            return
        channel.report_crashes()
        preload("alloc_driver")
        preload("alloc_runtime")
        session.run()
    except Exception as error:
        outcome = Outcome(session.cell, *_verdict_for(error))
        channel.send(outcome)
        if outcome.verdict == "error":
            sys.excepthook(type(error), error, error.__traceback__)
        # An orderly exit would wait for the peer, which is waiting for this side.
        os._exit(1)


def _verdict_for(error: Exception) -> tuple[Verdict, str]:
    text = " ".join(str(error).split())[:500].encode(errors="replace").decode()
    if isinstance(error, Unavailable):
        return "skipped", text
    if isinstance(error, Corrupt):
        return "corrupt", text
    reason = f"{type(error).__name__}: {text}"
    # Each GPU package has an exception of its own for this.
    letters = "".join(filter(str.isalpha, reason.lower()))
    if re.search("devices?unavailable", letters):
        return "skipped", "the GPU is in exclusive-process mode, and another process has it"
    starved = isinstance(error, MemoryError) or "outofmemory" in letters
    return "out-of-memory" if starved else "error", reason


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
