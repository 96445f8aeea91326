"""The layout that `try` and `imports` share: a verdict, and a table of failure counts."""

import textwrap
from collections.abc import Sequence

from ucxdiag.model.finding import Finding, status_of
from ucxdiag.model.trial import Tally
from ucxdiag.render.document import printable
from ucxdiag.render.findings import WIDTH


def verdict_text(findings: Sequence[Finding], summary: str) -> str:
    return wrapped(f"{status_of(findings).upper()}: {summary}")


def tally_table(heading: str, rows: Sequence[tuple[Tally, str, str]]) -> str:
    """Each row is a tally, its name and a remark. The remark goes beside the name if it fits."""
    counts = [f"{tally.failures} of {tally.runs}" for tally, _, _ in rows]
    width = max(len("Failed"), *map(len, counts))
    indent = " " * (width + 2)
    room = WIDTH - len(indent) - 2
    column = max(0, min(max(len(row[1]) for row in rows), room - max(len(row[2]) for row in rows)))
    lines = [f"{'Failed':>{width}}  {heading}"]
    for count, (_, name, remark) in zip(counts, rows, strict=True):
        beside = max(len(name), column) + len(remark) <= room
        text = f"{name:<{column}}  {remark}" if beside else name
        lines.append(wrapped(text.rstrip(), f"{count:>{width}}  ", indent))
        if remark and not beside:
            lines.append(wrapped(remark, f"{indent}  ", f"{indent}  "))
    return "\n".join(lines)


def endings_text(tally: Tally) -> str:
    several = len(tally.endings) > 1
    return "; ".join(
        f"{count} x {ending}" if several else ending for ending, count in tally.endings.items()
    )


def wrapped(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
