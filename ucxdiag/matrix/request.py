"""What rank 0 is asked to run: the options, a plan file and an earlier report, put together."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ucxdiag.files.plans import read_plan
from ucxdiag.files.reports import read_report
from ucxdiag.matrix.checkpoint import Checkpoint
from ucxdiag.model.errors import UserError
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report
from ucxdiag.plan.layout import Layout, lay_out


@dataclass
class Request:
    plan: Plan
    layout: Layout
    jobs: int | None = None
    isolate: bool = False
    checkpoint: Checkpoint | None = None
    resume: tuple[Path, Report] | None = None


def read_request(
    given: Mapping[str, object],
    *,
    plan_path: Path | None,
    resume: Path | None,
    timeout: float | None,
    jobs: int | None,
    isolate: bool,
) -> Request:
    """`given` has the options that choose cells. With none, a resumed run keeps its own plan."""
    earlier = (resume, read_report(resume)) if resume else None
    plan = read_plan(plan_path) if plan_path else Plan()
    if earlier and not plan_path and not any(given.values()):
        plan = earlier[1].plan
    plan = plan.overridden({**given, "timeout": timeout})
    return Request(plan, lay_out(plan), jobs, isolate, resume=earlier)


def open_checkpoint(
    json_path: Path | None, resume: Path | None, plan_path: Path | None
) -> Checkpoint | None:
    """A resumed run saves to its own file, unless `--json` names another."""
    target = json_path or resume
    if target is None:
        return None
    if _same_file(target, plan_path):
        raise UserError(f"--json would overwrite the plan {plan_path}")
    return Checkpoint(target, resumed=_same_file(target, resume))


def _same_file(one: Path, other: Path | None) -> bool:
    return other is not None and os.path.realpath(one) == os.path.realpath(other)
