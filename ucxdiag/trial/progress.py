"""Progress, as plain lines that suit a batch log."""

import sys

from ucxdiag.render.document import printable


def report(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
