"""The checks on a watched run, which `watch` and `try` share.

To add one, write a module here with a function of the type `Check`, and list it in `CHECKS`.
"""

from typing import NamedTuple

from ucxdiag.model.finding import Finding
from ucxdiag.model.watch import NamedBuffer, Race
from ucxdiag.watch.checks.bad_buffers import (
    check_bad_buffers,
    check_freed_buffers,
    check_suspect_buffers,
)
from ucxdiag.watch.checks.crashes import check_crashes
from ucxdiag.watch.checks.cuda_context import check_cuda_context, check_primary_context
from ucxdiag.watch.checks.deadlock import check_deadlock
from ucxdiag.watch.checks.interface import Check, CheckedRun
from ucxdiag.watch.checks.memory_type import MISDETECT, check_memory_type
from ucxdiag.watch.checks.races import check_races
from ucxdiag.watch.checks.slow_routes import check_slow_routes
from ucxdiag.watch.checks.unsupported_calls import check_unsupported_calls
from ucxdiag.watch.recording import Recording

#: The likeliest cause of a failure comes first. Each check is told whether an earlier one has
#: explained the failure.
CHECKS: tuple[Check, ...] = (
    check_freed_buffers,
    check_bad_buffers,
    check_memory_type,
    check_cuda_context,
    check_primary_context,
    check_suspect_buffers,
    check_unsupported_calls,
    check_deadlock,
    check_races,
    check_crashes,
    check_slow_routes,
)


class Diagnosis(NamedTuple):
    """What all the checks found in one run."""

    #: The critical findings come first, in the order of `CHECKS`.
    findings: list[Finding]
    #: The buffers and the races that those findings name.
    buffers: list[NamedBuffer]
    races: list[Race]
    #: Whether one of the findings would account for a failure of this run.
    explains_failure: bool


def diagnose(recording: Recording, *, failed: bool, corrected: bool) -> Diagnosis:
    """Run every check on a recording.

    `corrected` says that libwatch corrected UCX in this run, so that a buffer which UCX would have
    got wrong explains no failure.
    """
    findings: list[Finding] = []
    buffers: list[NamedBuffer] = []
    races: list[Race] = []
    explained = False
    for check in CHECKS:
        for fault in check(CheckedRun(recording, failed, explained)):
            findings.append(fault.finding)
            buffers += fault.buffers
            races += fault.races
            was_prevented = corrected and fault.finding.id == MISDETECT
            explained |= fault.finding.severity == "critical" and not was_prevented
    findings.sort(key=lambda finding: finding.severity != "critical")
    return Diagnosis(findings, buffers, races, explained)
