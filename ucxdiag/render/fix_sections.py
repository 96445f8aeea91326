"""The sections of a report about its fix and about the guard."""

from ucxdiag.findings.fixes import (
    VerifiedFix,
    get_guard_fix,
    get_settings_fix,
    is_guard_worth_trying,
)
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe_variables
from ucxdiag.render.document import Block, Code, Items, Section
from ucxdiag.render.fix_notes import (
    GUARD_UPKEEP,
    describe_guard_merit,
    describe_proof,
    describe_trade_offs,
    explain_no_fix,
    list_ucx_conf_edits,
)
from ucxdiag.render.snippet_formats import format_sh_commands


def build_fix_sections(report: Report) -> list[Section]:
    """Return the section about the fix, and one about the guard if the report covers that."""
    blocks: list[Block]
    if (fix := get_settings_fix(report)) is None:
        blocks = [explain_no_fix(report)]
    else:
        blocks = _present_fix(fix, report)
    sections = [Section("Fix", blocks)]
    if report.guard:
        guard_blocks: list[Block] = [report.guard.summary]
        if guard_fix := get_guard_fix(report):
            guard_blocks.append(Items(_list_guard_notes(guard_fix, report)))
        sections.append(Section("The guard", guard_blocks))
    return sections


def _present_fix(fix: VerifiedFix, report: Report) -> list[Block]:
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
        Code(format_sh_commands(variables)),
        Items(notes),
    ]


def _suggest_guard(report: Report) -> list[str]:
    suggestion = "`ucxdiag matrix --guard` tries a cure that may cost less."
    return [suggestion] if is_guard_worth_trying(report) else []


def _list_guard_notes(fix: VerifiedFix, report: Report) -> list[str]:
    assert report.guard
    variables = fix.change.variables
    notes = [f"It needs {describe_variables(variables)} as well."] if variables else []
    notes += [*describe_proof(fix, report), *describe_trade_offs(fix, report)]
    if remark := describe_guard_merit(report):
        notes.append(remark)
    if len(report.guard.paths) > 1:
        notes.append("Its path differs between hosts. Start ranks with `ucxdiag guard --`.")
    else:
        notes.append(
            "For one job, put `ucxdiag guard --` in front of its command. For a module file, run "
            "`ucxdiag recommend` with `--guard`."
        )
    return [*notes, GUARD_UPKEEP]
