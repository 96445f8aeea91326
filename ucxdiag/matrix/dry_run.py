"""The cells that a plan would run, without looking at the stack."""

from msgspec.structs import asdict

from ucxdiag import __version__
from ucxdiag.model.cell import Cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report
from ucxdiag.plan.layout import Layout, spec_of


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
