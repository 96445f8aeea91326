"""The report of the last run of `matrix`, which is kept so that no result is lost."""

import os
from pathlib import Path

from ucxdiag.errors import UserError
from ucxdiag.files.report_file import encode_json
from ucxdiag.files.writing import write_atomic
from ucxdiag.model.report import Report


def get_last_report_path() -> Path:
    """Return where the last report is kept, by the XDG Base Directory specification."""
    folder = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(folder):
        folder = os.path.expanduser("~/.local/state")
    return Path(folder, "ucxdiag", "last.json")


def save_last_report(report: Report) -> None:
    """Keep a report as the last one, or raise UserError.

    If it cannot be written, the one before is removed, so that it is not taken for this run's.
    """
    path = get_last_report_path()
    if not path.is_absolute():
        raise UserError("there is no home directory")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            write_atomic(path, encode_json(report))
        except UserError:
            path.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def find_last_report() -> Path:
    """Return the path of the last report, or raise UserError if there is none."""
    path = get_last_report_path()
    if not path.exists():
        raise UserError(
            f"{path.parent} has no last report; run `ucxdiag matrix` first, or name a report"
        )
    return path
