"""What every format says about the guard, beside the fix."""

from msgspec.structs import replace

from ucxdiag.model.report import Report
from ucxdiag.model.settings import CACHE_OFF, Change, Recommendation, describe
from ucxdiag.render import wording
from ucxdiag.render.document import Block, Items, Section

GUARD = Change(guard=True).as_settings()
UPKEEP = "It relies on UCX's internals: run `matrix --guard` again after each upgrade."


def with_guard_as_fix(report: Report) -> Report:
    """The report as if it recommended the guard, so that the fix's wording serves for both."""
    fix = report.verified_guard
    assert fix
    set_too = {**fix.set, **{name: str(value) for name, value in GUARD.items()}}
    why = "Makes UCX ask the driver about the driver's own addresses, and no others."
    reasons = {**fix.reasons, **dict.fromkeys(GUARD, why)}
    return replace(report, recommendation=replace(fix, set=set_too, reasons=reasons))


def guard_hint(report: Report) -> list[str]:
    dear = wording.is_expensive(report.recommendation)
    if dear and Change(report.verified_variables).includes(CACHE_OFF) and not report.guard:
        return ["`matrix --guard` tries a cure that may cost less."]
    return []


def guard_sections(report: Report, *, brief: bool = False) -> list[Section]:
    """One, or none."""
    if not report.guard:
        return []
    blocks: list[Block] = [report.guard.summary]
    if fix := report.verified_guard:
        notes = [f"It needs {describe(fix.variables)} as well."] if fix.variables else []
        view = with_guard_as_fix(report)
        if not brief:
            notes += wording.effect_of_change(view)
        elif not report.verified_variables:
            notes += wording.price_of_change(view)
        else:
            notes.append(wording.cost_words(fix))
        notes += _beside_the_fix(fix, report)
        if len(report.guard.paths) > 1:
            notes.append("Its path differs between hosts. Start ranks with `ucxdiag guard --`.")
        elif not brief:
            notes.append(
                "For one job: `ucxdiag guard -- COMMAND`. For a module file: "
                "`ucxdiag recommend REPORT --guard`."
            )
        blocks.append(Items([*notes, UPKEEP]))
    return [Section("The guard", blocks)]


def _beside_the_fix(guard: Recommendation, report: Report) -> list[str]:
    fix = report.recommendation
    if not (fix and report.verified_variables):
        return []
    if not set(guard.fixes) <= set(fix.fixes):
        return ["It cures cells that the fix leaves."]
    if fix.is_cheap:
        return ["The fix costs little, and needs no library, so prefer that."]
    return [] if guard.is_cheap else ["It was not seen to be cheap here, so prefer the fix."]
