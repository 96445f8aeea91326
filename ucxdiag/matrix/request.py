"""What rank 0 is asked to run: the options, a plan file and an earlier report, put together."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ucxdiag import __version__
from ucxdiag.axes import ALLOCATORS, OPERATIONS, ORDERS, PRESETS, TRANSPORTS
from ucxdiag.errors import UserError
from ucxdiag.files.last_report import get_last_report_path
from ucxdiag.files.plan_file import read_plan
from ucxdiag.files.report_file import encode_json, read_report
from ucxdiag.files.writing import write_atomic
from ucxdiag.findings.baseline import BaselineFile, check_baseline
from ucxdiag.matrix.checkpoint import Checkpoint
from ucxdiag.matrix.layout import Layout, lay_out, make_spec
from ucxdiag.model.cell import skipped_cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report
from ucxdiag.names import choose, choose_all
from ucxdiag.text import printable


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
    baseline: BaselineFile | None = None


def read_request(
    given: Mapping[str, object],
    *,
    plan_path: Path | None,
    resume: Path | None,
    baseline_path: Path | None,
    timeout: float | None,
    guard: bool,
    jobs: int | None,
    isolate: bool,
) -> Request:
    """Merge the options with a plan file or an earlier report's plan. Options take precedence.

    `given` has the options that choose cells. With none of them, the plan is that of the resumed
    report, or else the baseline's.
    """
    earlier = (resume, read_report(resume)) if resume else None
    plan = read_plan(plan_path) if plan_path else Plan()
    baseline = None
    if baseline_path:
        baseline = BaselineFile(str(baseline_path), read_report(baseline_path))
        check_baseline(baseline)
    if (source := earlier or baseline) and not plan_path and not any(given.values()):
        plan = source[1].plan
        _check_names(plan, source[0])
    plan = plan.with_overrides({**given, "timeout": timeout, "guard": guard})
    return Request(plan, lay_out(plan), jobs, isolate, resume=earlier, baseline=baseline)


def _check_names(plan: Plan, path: Path | str) -> None:
    """Raise UserError if a report's plan names something that this release does not have."""
    try:
        choose("preset", plan.preset, PRESETS)
        choose_all("allocator", plan.allocators, ALLOCATORS)
        choose_all("transport", plan.transports, TRANSPORTS)
        choose_all("order", plan.orders, ORDERS)
        choose_all("operation", plan.operations, OPERATIONS)
    except UserError as error:
        raise UserError(f"{path}: its plan cannot be run: {error}") from None


def open_checkpoint(
    json_path: Path | None, resume: Path | None, plan_path: Path | None, baseline: Path | None
) -> Checkpoint | None:
    """Return where the run saves its report: the `--json` file, or else the resumed one."""
    target = json_path or resume
    if any(is_same_file(path, baseline) for path in (target, get_last_report_path()) if path):
        # Tonight's new failure would be tomorrow's accepted one.
        raise UserError(
            f"this run's report would replace the baseline {baseline}; keep the baseline in a "
            "file of its own"
        )
    if target is None:
        return None
    if is_same_file(target, plan_path):
        raise UserError(f"--json would overwrite the plan {plan_path}")
    return Checkpoint(target, resumed=is_same_file(target, resume))


def is_same_file(path: Path, other: Path | None) -> bool:
    """Whether two paths lead to the same file, which need not exist yet."""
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
    print(*map(printable, notes), sep="\n", file=sys.stderr)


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
        summary=f"Dry run: {len(cells)} tests, none of them run. A real run adds tests without "
        "the site's variables, of any fix, and of the hosts' other GPUs and adapters.",
        ucxdiag_version=__version__,
        plan=plan,
        cells=cells,
        not_tested=layout.left_out,
    )
