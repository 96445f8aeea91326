"""A comparison of two reports as a page."""

from pathlib import Path

from ucxdiag.findings.differences import Diff, Difference
from ucxdiag.findings.regressions import find_regressions, name_cases
from ucxdiag.model.finding import Status
from ucxdiag.model.report import Report
from ucxdiag.render.change_lists import build_change_sections, describe_difference
from ucxdiag.render.conclusion import build_remedy_rows
from ucxdiag.render.document import Code, Page, Row, make_rows
from ucxdiag.render.next_step import Commands
from ucxdiag.render.overview import ColumnResults, Detail, build_overview_grid
from ucxdiag.render.verdict import format_caveats
from ucxdiag.text import format_count, shorten

_HEADLINES: dict[Status, str] = {
    "ok": "no regression",
    "warning": "needs a look",
    "critical": "regression",
    "unknown": "nothing to compare",
}
#: These change with the versions beside them, and their paths would fill the screen.
_PATHS = ("libucp", "libmpi", "libcudart", "ucx.conf files")
_MAX_LINES = 3


def build_diff_page(
    diff: Diff,
    old: Report,
    new: Report,
    paths: tuple[Path | None, Path | None],
    *,
    detail: Detail,
    verbose: bool,
) -> Page:
    """Return what changed with the site's settings, and with `verbose` every other difference."""
    old_file, commands = Commands(old, paths[0]).file, Commands(new, paths[1])
    regressions = find_regressions(old, new)
    worse = {cell.id for cell in regressions.cells}
    columns = [
        ColumnResults(("before",), [cell for cell in old.cells if cell.site]),
        ColumnResults(
            ("after",), [cell for cell in new.cells if cell.site], lambda cell: cell.id in worse
        ),
    ]
    grid = build_overview_grid(columns, detail, only_differences=True)
    result = diff.summary
    if diff.status == "ok" and new.own_status == "critical":
        result += " The new stack is still critical, as the old one was."
    remedy = build_remedy_rows(new, regressions.findings, commands) if regressions.findings else []
    if remedy and new.next_step:
        step = commands.describe_next_step()
    elif verbose:
        step = ["To see the new report:", Code([commands.read("report")])]
    else:
        step = [
            "To list every difference:",
            Code([f"ucxdiag diff {old_file} {commands.file} --verbose"]),
        ]
    return Page(
        subject=f"ucxdiag compared {_name(paths[0], old)} with {_name(paths[1], new)}",
        picture=[grid] if grid else [],
        facts=_list_facts(diff, old, new),
        status=diff.status,
        headline=f"{diff.status.upper()}: {_HEADLINES[diff.status]}{format_caveats(old, new)}",
        conclusion=[Row("Result", [result]), *remedy, Row("Next", step)],
        details=build_change_sections(diff, old, new) if verbose else [],
    )


def _name(path: Path | None, report: Report) -> str:
    file = path.name if path else "a report"
    return f"{file} ({report.started[:10]})" if report.started else file


def _list_facts(diff: Diff, old: Report, new: Report) -> list[Row]:
    stack = [fact for fact in diff.stack if fact.name not in _PATHS] or diff.stack
    site = {cell.id: cell for cell in new.cells if cell.site}
    speeds = [
        f"{cell.allocator} over {cell.transport}: {change.old:.3g} -> {change.new:.3g} GB/s"
        for change in diff.bandwidth
        if (cell := site.get(change.cell))
    ]
    untested = []
    for report, ids, side in ((old, set(diff.only_old), "old"), (new, set(diff.only_new), "new")):
        if cells := [cell for cell in report.cells if cell.site and cell.id in ids]:
            untested.append(f"Only the {side} run tested {name_cases(cells)}.")
    verdicts = [fact for fact in diff.advice if fact.name.startswith(("Result", "Site's "))]
    return [
        *make_rows("Stack", _list_differences(stack)),
        *make_rows("Settings", _list_differences(diff.settings)),
        *make_rows("Speed", _limit(speeds)),
        *make_rows("Verdicts", _list_differences(verdicts)),
        *make_rows("Untested", untested),
    ]


def _list_differences(differences: list[Difference]) -> list[str]:
    return _limit([shorten(describe_difference(fact), 140) for fact in differences])


def _limit(lines: list[str]) -> list[str]:
    if len(lines) <= _MAX_LINES + 1:
        return lines
    return [*lines[:_MAX_LINES], f"And {format_count(len(lines) - _MAX_LINES, 'more change')}."]
