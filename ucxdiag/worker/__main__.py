"""`python -m ucxdiag.worker DESCRIPTOR PARENT`: one side of a pair, started by its supervisor."""

import os
import sys

from ucxdiag.model.worker_protocol import Outcome
from ucxdiag.worker import native
from ucxdiag.worker.allocators import linked
from ucxdiag.worker.channel import Channel
from ucxdiag.worker.failures import verdict_for
from ucxdiag.worker.session import Session


def main(descriptor: int, parent: int) -> None:
    channel = Channel(descriptor)
    session = Session(channel.read_order(), channel)
    try:
        native.load("crash").ucxdiag_die_with_parent()
        if os.getppid() != parent:
            return
        channel.report_crashes()
        linked.link()
        session.run()
    except Exception as error:
        outcome = Outcome(session.cell, *verdict_for(error))
        channel.send(outcome)
        if outcome.verdict == "error":
            sys.excepthook(type(error), error, error.__traceback__)
        sys.stderr.flush()
        # An orderly exit would wait for the peer, which is waiting for this side.
        os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
