"""`ucxdiag repro`: write a reproducer and a bug report for one cell of a report."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import ReportPath
from ucxdiag.errors import UserError


def command(
    path: ReportPath,
    typed: Annotated[
        str | None,
        typer.Argument(metavar="CELL", help="A test's id, or a part such as driver-dlsym/site."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Where to write. Default: named after the test."
        ),
    ] = None,
    redact: Annotated[
        bool, typer.Option("--redact", help="Redact the scripts too, as the bug report always is.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files even if someone has edited them.")
    ] = False,
) -> int:
    """Write a standalone reproducer and a bug report for one test.

    The directory gets repro.py, which needs no ucxdiag; run.sh, with its exact command line; and
    bug-report.md. Without CELL, it lists the tests that failed.
    """
    import shlex

    from ucxdiag.cluster.launchers import get_launcher
    from ucxdiag.files.report_file import read_report
    from ucxdiag.files.writing import write_generated
    from ucxdiag.render.redact import redact_report
    from ucxdiag.render.repro import BUG_REPORT_FILE, build_bug_report, build_repro_files
    from ucxdiag.render.repro.command import COMMAND_FILE, build_command_line
    from ucxdiag.render.repro.lookup import find_cell, list_all_cells, suggest_cells
    from ucxdiag.text import printable, printable_lines

    report = read_report(path)
    if not typed:
        raise UserError(f"name a CELL; {suggest_cells(report)}")
    position = find_cell(report, typed)
    # The bug report is for strangers, so it is always made from the redacted report.
    public = redact_report(report)
    report = public if redact else report
    cell, public_cell = (list_all_cells(one)[position] for one in (report, public))
    # Only the matrix's own cells forced MPI onto UCX.
    force_ucx = get_launcher(report.stack.mpi).force_ucx if position < len(report.cells) else {}
    line = build_command_line(cell, report, force_ucx)
    files = build_repro_files(cell, report, line)
    public_line = build_command_line(public_cell, public, force_ucx)
    files[BUG_REPORT_FILE] = build_bug_report(public_cell, public, public_line)
    directory = output or Path("repro-" + re.sub(r"[^\w-]+", "-", cell.id, flags=re.ASCII)[:120])
    write_generated(directory, files, force=force)

    emulated = ", on an emulated GPU" if report.emulated else ""
    print(printable(f"{cell.id}: {cell.verdict}{emulated}"))
    print("Wrote:", *(printable(str(directory / name)) for name in files), sep="\n  ")
    run = printable(shlex.join(["sh", str(directory / COMMAND_FILE)]))
    print(f"\nRun it with `{run}`, which does this in that directory:\n")
    print(printable_lines(line))
    return 0
