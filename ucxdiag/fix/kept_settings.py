"""The settings that a new module must keep, besides the fix that a report has for new faults.

A site that has loaded an earlier fix passes, so its report recommends no change. A module with
only that change would undo the earlier fix.
"""

from collections.abc import Collection

from ucxdiag.fix.candidates import REMEDIES
from ucxdiag.model.report import Report
from ucxdiag.model.settings import (
    CACHE_OFF,
    EVENTS_OFF,
    PYTORCH_OPTIONS,
    Recommendation,
    find_test_aids,
)
from ucxdiag.model.stack import ENVIRONMENT
from ucxdiag.model.variables import ALLOCATOR_VARIABLES

_CURES = [CACHE_OFF, EVENTS_OFF, *(change for changes in REMEDIES.values() for change in changes)]
#: The search adds these on top of a site's settings, so dropping one uncovers no other value.
_CURE_VARIABLES = {name for change in _CURES for name in change.variables}
_NOT_JUDGED = "The run had it, and did not show that the site can do without it."


def find_kept_settings(
    report: Report, set_before: Collection[str] = (), unset_before: Collection[str] = ()
) -> Recommendation:
    """Return the settings that were in force in a run and may still be needed, with the reasons.

    `set_before` and `unset_before` are the variables of the file that is being replaced. Those that
    had effect in the run are kept too, because the run cannot see the site's values behind them.
    """
    values, judged = report.values_in_force, {one.name: one for one in report.workarounds}
    from_files = {one.name for one in report.stack.ucx.settings if one.source != ENVIRONMENT}
    kept = Recommendation(verified=True)
    for name, value in values.items():
        judgement = judged.get(name)
        standing = judgement.standing if judgement else "untested"
        if judgement and standing == "needed":
            reason, keep = f"It is still needed. {judgement.reason}", name not in from_files
            keep |= name in set_before
        elif standing == "obsolete":
            reason = "The run passes without it, but it may hide another value that the site sets."
            keep = name in set_before and name not in _CURE_VARIABLES
        else:
            is_cure = name not in from_files and _is_cure(name, value, report)
            reason, keep = _NOT_JUDGED, standing == "untested" and (is_cure or name in set_before)
        if keep and not find_test_aids({name: value}):
            kept.set[name], kept.reasons[name] = value, reason
    for name in unset_before:
        if name not in values or name in from_files:
            kept.unset.append(name)
            kept.reasons[name] = "The file that this replaces unset it, and so did the run."
    return kept


def _is_cure(name: str, value: str, report: Report) -> bool:
    """Whether a setting is one of UCX's or PyTorch's that the search tries as a cure."""
    if name in ALLOCATOR_VARIABLES:
        return any(option in value for option in PYTORCH_OPTIONS.values())
    if name in CACHE_OFF.variables | EVENTS_OFF.variables:
        return report.stack.ucx.turns_off(name)
    return name.startswith("UCX_") and any(cure.variables.get(name) == value for cure in _CURES)
