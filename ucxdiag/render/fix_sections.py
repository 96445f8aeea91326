"""The sections of a report about its fix and about the guard, in full or in brief."""

from ucxdiag.findings.fixes import (
    GuardMerit,
    VerifiedFix,
    compare_guard_with_fix,
    get_guard_fix,
    get_settings_fix,
    is_guard_worth_trying,
)
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe_variables
from ucxdiag.render.document import Block, Code, Items, Section, limit_items
from ucxdiag.render.fix_notes import (
    GUARD_UPKEEP,
    describe_cost,
    describe_proof,
    describe_trade_offs,
    explain_no_fix,
    list_ucx_conf_edits,
)
from ucxdiag.render.snippet_formats import format_sh_command
from ucxdiag.text import printable

#: The other results of the comparison need no remark beyond the two costs.
_COMPARISONS: dict[GuardMerit | None, str] = {
    GuardMerit.CURES_MORE: "It cures cells that the fix leaves.",
    GuardMerit.FIX_IS_CHEAP: "The fix costs little, and needs no library, so prefer that.",
    GuardMerit.GUARD_IS_NOT_CHEAP: "It was not seen to be cheap here, so prefer the fix.",
}


def build_fix_sections(report: Report, *, brief: bool = False) -> list[Section]:
    """Return the section about the fix, and one about the guard if the report covers that."""
    blocks: list[Block]
    if (fix := get_settings_fix(report)) is None:
        blocks = [explain_no_fix(report)]
    else:
        blocks = _present_briefly(fix, report) if brief else _present_in_full(fix, report)
    sections = [Section("Fix", blocks)]
    if report.guard:
        guard_blocks: list[Block] = [report.guard.summary]
        if guard_fix := get_guard_fix(report):
            guard_blocks.append(Items(_list_guard_notes(guard_fix, report, brief=brief)))
        sections.append(Section("The guard", guard_blocks))
    return sections


def _present_briefly(fix: VerifiedFix, report: Report) -> list[Block]:
    notes = [
        *list_ucx_conf_edits(fix.change.variables, report),
        *describe_trade_offs(fix, report),
        *_suggest_guard(report),
    ]
    return ["This change was verified on fresh processes:", _as_commands(fix), limit_items(notes)]


def _present_in_full(fix: VerifiedFix, report: Report) -> list[Block]:
    variables, reasons = fix.change.variables, fix.recommendation.reasons
    notes = [
        *(f"{name}: {reasons[name]}" for name in variables if name in reasons),
        *list_ucx_conf_edits(variables, report),
        *describe_proof(fix, report),
        *describe_trade_offs(fix, report),
        *_suggest_guard(report),
    ]
    is_opt_in = fix.recommendation.scope == "affected-jobs"
    scope = ". It is for the affected jobs only" if is_opt_in else ""
    return [
        f"This change was verified on fresh processes{scope}:",
        _as_commands(fix),
        Items(notes),
        "For a module file, run ucxdiag recommend on the report that matrix --json saves.",
    ]


def _as_commands(fix: VerifiedFix) -> Code:
    variables = fix.change.variables
    return Code([printable(format_sh_command(name, value)) for name, value in variables.items()])


def _suggest_guard(report: Report) -> list[str]:
    suggestion = "`matrix --guard` tries a cure that may cost less."
    return [suggestion] if is_guard_worth_trying(report) else []


def _list_guard_notes(fix: VerifiedFix, report: Report, *, brief: bool) -> list[str]:
    assert report.guard
    variables = fix.change.variables
    notes = [f"It needs {describe_variables(variables)} as well."] if variables else []
    if not brief:
        notes += describe_proof(fix, report)
    if brief and report.verified_variables:
        # The section about the fix has given the other trade-offs.
        notes.append(describe_cost(fix.recommendation))
    else:
        notes += describe_trade_offs(fix, report)
    if remark := _COMPARISONS.get(compare_guard_with_fix(report)):
        notes.append(remark)
    if len(report.guard.paths) > 1:
        notes.append("Its path differs between hosts. Start ranks with `ucxdiag guard --`.")
    elif not brief:
        notes.append(
            "For one job: `ucxdiag guard -- COMMAND`. For a module file: "
            "`ucxdiag recommend REPORT --guard`."
        )
    return [*notes, GUARD_UPKEEP]
