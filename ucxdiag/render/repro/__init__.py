"""One cell as something to send upstream: a standalone script, its command and a bug report."""

from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.render.repro.bug_report import format_bug_report
from ucxdiag.render.repro.command import COMMAND_FILE, SCRIPT_FILE, format_command_file
from ucxdiag.render.repro.script import build_script

BUG_REPORT_FILE = "bug-report.md"


def build_repro_files(cell: Cell, report: Report, command: str) -> dict[str, str]:
    """Return the text of a cell's script, command file and bug report, by file name."""
    code = build_script(cell, report)
    return {
        SCRIPT_FILE: code,
        COMMAND_FILE: format_command_file(command),
        BUG_REPORT_FILE: format_bug_report(cell, report, code, command),
    }
