"""The cells that a plan would run, without looking at the stack."""

import sys
from pathlib import Path

from msgspec.structs import asdict

from ucxdiag import __version__
from ucxdiag.files.atomic import write_atomic
from ucxdiag.files.reports import encode_report
from ucxdiag.model.cell import Cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report
from ucxdiag.plan.layout import Layout, spec_of


def list_cells(plan: Plan, layout: Layout, json_path: Path | None) -> None:
    """Print the ids, and save them as a report where that replaces nothing."""
    report = dry_report(plan, layout)
    print("\n".join(cell.id for cell in report.cells))
    notes = [report.summary, *report.not_tested]
    if json_path and json_path.is_file() and json_path.stat().st_size:
        notes.append(f"{json_path} is left as it is.")
    elif json_path:
        write_atomic(json_path, encode_report(report))
    print(*notes, sep="\n", file=sys.stderr)


def dry_report(plan: Plan, layout: Layout) -> Report:
    cells = [
        Cell(
            **asdict(spec_of(case, column, column.change)),
            verdict="skipped",
            reason="dry run",
            runs=0,
        )
        for column in layout.columns
        for case in layout.cases_for(column)
    ]
    return Report(
        status="unknown",
        complete=False,
        emulated=False,
        summary=f"Dry run: {len(cells)} cells, none of them run. A real run adds cells for the "
        "site's own settings and for any fix.",
        ucxdiag_version=__version__,
        plan=plan,
        cells=cells,
        not_tested=layout.left_out,
    )
