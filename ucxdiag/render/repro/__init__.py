"""One cell as something to send upstream: a standalone script, its command and a bug report."""

from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.render.repro.bug_report import bug_report
from ucxdiag.render.repro.command import COMMAND_FILE, SCRIPT_FILE, command_file
from ucxdiag.render.repro.script import script

BUG_REPORT_FILE = "bug-report.md"


def repro_files(cell: Cell, report: Report, command: str) -> dict[str, str]:
    """Their text, by file name."""
    code = script(cell, report)
    return {
        SCRIPT_FILE: code,
        COMMAND_FILE: command_file(command),
        BUG_REPORT_FILE: bug_report(cell, report, code, command),
    }
