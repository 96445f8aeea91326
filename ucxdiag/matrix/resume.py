"""Taking over the finished cells of an earlier run of the same plan on the same stack."""

import sys
from pathlib import Path

from ucxdiag.errors import UserError
from ucxdiag.findings.hosts import traits
from ucxdiag.matrix.campaign import DEFAULT_TIMEOUT, Campaign
from ucxdiag.model.cell import Cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report
from ucxdiag.model.stack import Stack

_AXES = ("transports", "allocators", "orders", "operations")


def check_plan(path: Path, earlier: Report, plan: Plan) -> None:
    """The timeout, the known failures and whether the guard is tried may change."""

    def essence(one: Plan) -> dict[str, object]:
        axes = {axis: sorted(getattr(one, axis)) or "the preset's" for axis in _AXES}
        varied = {name: sorted(values) for name, values in one.vary.items()}
        return {"preset": one.preset, **axes, "varied settings": varied or "none"}

    if earlier.redacted:
        raise UserError(f"cannot resume {path}: it is redacted, so its stack cannot be checked")
    old, new = essence(earlier.plan), essence(plan)
    for key in old:
        if old[key] != new[key]:
            raise UserError(
                f"cannot resume {path}: it is from another plan ({key}: {old[key]} there, "
                f"{new[key]} here); give no plan options, to use its own"
            )


def restore(path: Path, earlier: Report, campaign: Campaign, stack: Stack) -> None:
    results = campaign.results
    old, new = (plan.timeout or DEFAULT_TIMEOUT for plan in (earlier.plan, campaign.plan))

    def stands(cell: Cell) -> bool:
        # A cell that never ran costs nothing to consider again. What an unset uncovers in a
        # ucx.conf may have changed, and so may the guard.
        settled = cell.runs and None not in cell.settings.values() and not cell.change.guard
        return bool(settled) and not (cell.verdict == "hang" and new > old)

    groups = [(pair.ranks, pair.cells) for pair in earlier.pairs] or [((0, 1), earlier.cells)]
    finished = [(ranks, list(filter(stands, cells))) for ranks, cells in groups]
    if not any(cells for _, cells in finished):
        return
    if difference := _difference(earlier, stack, campaign.hub.size):
        raise UserError(f"cannot resume {path}: it is from another stack ({difference})")
    for ranks, cells in finished:
        results.add(ranks, cells)
    results.expected = results.finished
    print(f"ucxdiag: keeping {results.finished} cells from {earlier.started}", file=sys.stderr)


def _difference(earlier: Report, stack: Stack, size: int) -> str | None:
    def by_rank(one: Stack) -> dict[int, dict[str, str]]:
        return {
            rank: {"host": host.name, **traits(host)} for host in one.hosts for rank in host.ranks
        }

    old, new = by_rank(earlier.stack), by_rank(stack)
    if not old:
        return "it does not say which"
    if max(old) >= size or bool(earlier.pairs) != (size > 2):
        return f"{len(old)} ranks there, {size} here"
    for rank in sorted(old.keys() & new.keys()):
        for trait in {**old[rank], **new[rank]}:
            there, here = (one[rank].get(trait, "unset") for one in (old, new))
            if there != here:
                return f"{trait} is {there} there and {here} here"
    return None
