"""The result of `watch`, as text and as JSON."""

import msgspec

from ucxdiag.model.watch import RankStack, WatchResult
from ucxdiag.render.cells import group_by
from ucxdiag.render.findings import render_findings_as_json, render_findings_as_text
from ucxdiag.text import format_ranks, printable, shorten, wrap

_MAX_STACKS = 4
_MAX_FRAMES = 24


def render_watch_text(result: WatchResult) -> str:
    """Return the result for a terminal. After any findings, it repeats the verdict and advises."""
    status = result.status.upper()
    blocks = ["\n".join(wrap(f"{status}: {result.summary}"))]
    if result.findings:
        closing = wrap(f"Verdict: {status}. {result.headline}")
        for step in result.advice:
            closing += wrap(step, keep_commands=True)
        blocks += [
            render_findings_as_text(result.findings),
            render_stacks(result.stacks),
            "\n".join(closing),
        ]
    return "\n\n".join(filter(None, blocks))


def render_watch_json(result: WatchResult) -> str:
    """Return the result in the form that docs/watch.md describes."""
    fields = msgspec.structs.asdict(result)
    del fields["headline"]
    return render_findings_as_json(**fields)


def render_stacks(stacks: list[RankStack]) -> str:
    """Return the stacks of ranks that timed out, with one stack for all the ranks in one place.

    The rarest places come first, as the likeliest culprits.
    """
    groups = group_by(stacks, lambda stack: (stack.call, *stack.at))
    lines = []
    for group in sorted(groups.values(), key=len)[:_MAX_STACKS]:
        shown = group[0]
        whose = f" (the stack of rank {shown.rank})" if len(group) > 1 else ""
        lines += wrap(f"When time ran out, {format_ranks(stack.rank for stack in group)}{whose}:")
        lines += (f"  {shorten(printable(frame), 75)}" for frame in shown.stack[:_MAX_FRAMES])
    if len(groups) > _MAX_STACKS:
        lines.append("The JSON has every rank's stack.")
    return "\n".join(lines)
