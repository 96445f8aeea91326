"""One cell as something to send upstream: a standalone script, its command and a bug report."""

from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.render.repro.bug_report import format_bug_report
from ucxdiag.render.repro.command import COMMAND_FILE, SCRIPT_FILE, format_command_file
from ucxdiag.render.repro.script import build_script

BUG_REPORT_FILE = "bug-report.md"


def build_repro_files(cell: Cell, report: Report, command: str) -> dict[str, str]:
    """Return the text of a cell's script and command file, by file name."""
    return {SCRIPT_FILE: build_script(cell, report), COMMAND_FILE: format_command_file(command)}


def build_bug_report(cell: Cell, report: Report, command: str) -> str:
    """Return the text of a cell's bug report, which quotes its script and its command."""
    return format_bug_report(cell, report, build_script(cell, report), command)
