"""What rank 0 is asked to run: the options, a plan file and an earlier report, put together."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ucxdiag import __version__
from ucxdiag.errors import UserError
from ucxdiag.files.plan_file import read_plan
from ucxdiag.files.report_file import encode_json, read_report
from ucxdiag.files.writing import write_atomic
from ucxdiag.matrix.checkpoint import Checkpoint
from ucxdiag.matrix.layout import Layout, lay_out, make_spec
from ucxdiag.model.cell import skipped_cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report


@dataclass
class Request:
    """Everything that the command line asks of rank 0."""

    plan: Plan
    layout: Layout
    jobs: int | None = None
    isolate: bool = False
    checkpoint: Checkpoint | None = None
    #: The file to resume, and the report that it holds.
    resume: tuple[Path, Report] | None = None


def read_request(
    given: Mapping[str, object],
    *,
    plan_path: Path | None,
    resume: Path | None,
    timeout: float | None,
    guard: bool,
    jobs: int | None,
    isolate: bool,
) -> Request:
    """Merge the options with a plan file or a resumed report's plan. Options take precedence.

    `given` has the options that choose cells. With none of them, a resumed run keeps its own plan.
    """
    earlier = (resume, read_report(resume)) if resume else None
    plan = read_plan(plan_path) if plan_path else Plan()
    if earlier and not plan_path and not any(given.values()):
        plan = earlier[1].plan
    plan = plan.with_overrides({**given, "timeout": timeout, "guard": guard})
    return Request(plan, lay_out(plan), jobs, isolate, resume=earlier)


def open_checkpoint(
    json_path: Path | None, resume: Path | None, plan_path: Path | None
) -> Checkpoint | None:
    """Return where the run saves its report: the `--json` file, or else the resumed one."""
    target = json_path or resume
    if target is None:
        return None
    if _same_file(target, plan_path):
        raise UserError(f"--json would overwrite the plan {plan_path}")
    return Checkpoint(target, resumed=_same_file(target, resume))


def _same_file(path: Path, other: Path | None) -> bool:
    return other is not None and os.path.realpath(path) == os.path.realpath(other)


def list_cells(plan: Plan, layout: Layout, json_path: Path | None) -> None:
    """Print the ids of a dry run's cells. Save them as a report too, unless that replaces one."""
    report = dry_report(plan, layout)
    print("\n".join(cell.id for cell in report.cells))
    notes = [report.summary, *report.not_tested]
    if json_path and json_path.is_file() and json_path.stat().st_size:
        notes.append(f"{json_path} is left as it is.")
    elif json_path:
        write_atomic(json_path, encode_json(report))
    print(*notes, sep="\n", file=sys.stderr)


def dry_report(plan: Plan, layout: Layout) -> Report:
    """Return a report in which every planned cell is skipped."""
    cells = [
        skipped_cell(make_spec(case, column, column.change), "dry run")
        for column in layout.columns
        for case in layout.cases_for(column)
    ]
    return Report(
        status="unknown",
        complete=False,
        emulated=False,
        summary=f"Dry run: {len(cells)} cells, none of them run. A real run adds cells for the "
        "bare stack, for the site's own settings and for any fix.",
        ucxdiag_version=__version__,
        plan=plan,
        cells=cells,
        not_tested=layout.left_out,
    )
