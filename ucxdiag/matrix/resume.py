"""Taking over the finished cells of an earlier run of the same plan on the same stack."""

from pathlib import Path

from ucxdiag.errors import UserError
from ucxdiag.findings.hosts import collect_traits
from ucxdiag.matrix.gpu_pairing import list_gpus
from ucxdiag.matrix.run import DEFAULT_TIMEOUT, MatrixRun
from ucxdiag.model.cell import Cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report
from ucxdiag.model.stack import Stack
from ucxdiag.text import print_message

_AXES = ("transports", "allocators", "orders", "operations")


def check_plan(path: Path, earlier: Report, plan: Plan) -> None:
    """Raise UserError unless a report is from a plan with the same cells as this one.

    The timeout, the known failures and whether the guard is tried may differ.
    """
    if earlier.redacted:
        raise UserError(f"cannot resume {path}: it is redacted, so its stack cannot be checked")
    old, new = _describe_cells(earlier.plan), _describe_cells(plan)
    for key in old:
        if old[key] != new[key]:
            raise UserError(
                f"cannot resume {path}: it is from another plan ({key}: {old[key]} there, "
                f"{new[key]} here); give no plan options, to use its own"
            )


def _describe_cells(plan: Plan) -> dict[str, object]:
    axes = {axis: sorted(getattr(plan, axis)) or "the preset's" for axis in _AXES}
    varied = {name: sorted(values) for name, values in plan.vary.items()}
    return {"preset": plan.preset, **axes, "varied settings": varied or "none"}


def restore(path: Path, earlier: Report, run: MatrixRun, stack: Stack) -> None:
    """Add an earlier report's finished cells to a run. Raise UserError if the stack differs."""
    results = run.results
    old_timeout, new_timeout = (
        plan.timeout or DEFAULT_TIMEOUT for plan in (earlier.plan, run.plan)
    )

    visible = {gpu.uuid for gpu in list_gpus(run.hub.surveys) if gpu.usable}

    def is_still_valid(cell: Cell) -> bool:
        # A skipped cell costs nothing to consider again. The guard may have changed since, and
        # so may the value in a ucx.conf that unsetting a variable exposes.
        repeatable = cell.runs and None not in cell.settings.values() and not cell.change.guard
        if not visible.issuperset(cell.gpus):  # The job has been given other GPUs.
            return False
        return bool(repeatable) and not (cell.verdict == "hang" and new_timeout > old_timeout)

    groups = [(pair.ranks, pair.cells) for pair in earlier.pairs] or [((0, 1), earlier.cells)]
    finished = [(ranks, list(filter(is_still_valid, cells))) for ranks, cells in groups]
    if not any(cells for _, cells in finished):
        return
    if difference := _find_stack_difference(earlier, stack, run.hub.size):
        raise UserError(f"cannot resume {path}: it is from another stack ({difference})")
    for ranks, cells in finished:
        results.add(ranks, cells)
    results.expected = results.finished
    print_message(f"keeping {results.finished} tests from {earlier.started}")


def _find_stack_difference(earlier: Report, stack: Stack, size: int) -> str | None:
    def by_rank(stack: Stack) -> dict[int, dict[str, str]]:
        return {
            rank: {"host": host.name, **collect_traits(host)}
            for host in stack.hosts
            for rank in host.ranks
        }

    old, new = by_rank(earlier.stack), by_rank(stack)
    if not old:
        return "it does not say which"
    if max(old) >= size or bool(earlier.pairs) != (size > 2):
        return f"{len(old)} ranks there, {size} here"
    for rank in sorted(old.keys() & new.keys()):
        for trait in {**old[rank], **new[rank]}:
            there, here = old[rank].get(trait, "unset"), new[rank].get(trait, "unset")
            if there != here:
                return f"{trait} is {there} there and {here} here"
    return None
