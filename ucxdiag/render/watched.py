"""The result of `watch`, as a page and as JSON."""

import msgspec

from ucxdiag.model.secrets import hide_secret_arguments
from ucxdiag.model.watch import RankStack, WatchResult
from ucxdiag.render.advice import fill_placeholders, sort_advice
from ucxdiag.render.cells import group_by
from ucxdiag.render.diagnosis import list_diagnosis, list_evidence
from ucxdiag.render.document import Block, Page, Preformatted, make_rows
from ucxdiag.render.findings import render_findings_as_json
from ucxdiag.render.ledger import list_ledger
from ucxdiag.render.shell import join_command
from ucxdiag.text import format_ranks, printable, shorten, wrap

_MAX_STACKS = 4
_MAX_FRAMES = 24


def build_watch_page(result: WatchResult) -> Page:
    """Return the result as a page, with each faulty buffer and its line as the picture."""
    advice = " ".join([*(found.next_step for found in result.findings[:1]), *result.advice])
    advice = fill_placeholders(advice, {"COMMAND": join_command(result.command)})
    # The table shows all that the evidence for a slow route says.
    others = [found for found in result.findings if found.id != "slow-path"]
    ledger = list_ledger(result.routes, is_slow=len(others) < len(result.findings))
    return Page(
        subject="== ucxdiag watch ==",
        picture=[*ledger, *list_evidence(others), *list_stacks(result.stacks)],
        facts=[],
        status=result.status,
        headline=f"{result.status.upper()}: {result.headline}",
        conclusion=[
            *make_rows("Result", [result.summary.removeprefix(result.headline).strip()]),
            *list_diagnosis(result.findings, sort_advice(advice).list_rows()),
        ],
    )


def render_watch_json(result: WatchResult) -> str:
    """Return the result in the form that docs/watch.md describes."""
    fields = msgspec.structs.asdict(result)
    del fields["headline"]
    fields["command"] = hide_secret_arguments(result.command)
    return render_findings_as_json(**fields)


def list_stacks(stacks: list[RankStack]) -> list[Block]:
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
    return [Preformatted(lines)] if lines else []
