"""Finding the cell that a person means."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from ucxdiag.errors import UserError
from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.text import printable

_SHOWN = 8


def all_cells(report: Report) -> list[Cell]:
    """Those of the matrix, those on the path that MPI chose itself, and those without MPI."""
    return [*report.cells, *(report.site_mpi.cells if report.site_mpi else []), *report.without_mpi]


def find_cell(cells: Sequence[Cell], typed: str, extras: int = 0) -> int:
    """The position of the cell with this id, or of the only one whose id has these parts."""
    ids: dict[str, int] = {}
    for position, cell in enumerate(cells):
        ids.setdefault(cell.id, position)
    matches = [typed] if typed in ids else _matching(list(ids), typed.strip().lower())
    matches = [one for one in matches if cells[ids[one]].verdict != "skipped"] or matches[:1]
    # A twin without MPI has to be asked for, or it would make a short name ambiguous.
    matches = [one for one in matches if ids[one] < len(cells) - extras] or matches
    if len(matches) == 1:
        cell = cells[ids[matches[0]]]
        if cell.verdict == "skipped":
            raise UserError(printable(f"{cell.id} did not run: {cell.reason or 'it was skipped'}"))
        return ids[matches[0]]
    if matches:
        found = sorted((cells[ids[one]] for one in matches), key=_most_wanted_first)
        raise UserError(f"{typed!r} fits {len(matches):,} cells; name one:{_listed(found)}")
    if close := _closest([cells[position] for position in ids.values()], typed.lower()):
        raise UserError(f"no cell is called {typed!r}; the closest are:{_listed(close)}")
    raise UserError(f"no cell is called {typed!r}; {failing_words(cells)}")


def failing_words(cells: Sequence[Cell]) -> str:
    failing = sorted((cell for cell in cells if cell.failed), key=_most_wanted_first)
    if failing:
        return f"these failed:{_listed(failing)}"
    slow = [cell for cell in cells if cell.site and cell.has_slow_route]
    return f"these are slow:{_listed(slow)}" if slow else "no cell in this report failed"


def _matching(ids: list[str], typed: str) -> list[str]:
    """Whole parts come first, so that `driver` does not also mean `driver-dlsym`."""
    parts = set(typed.strip("/").split("/"))
    return [one for one in ids if parts <= set(one.lower().split("/"))] or [
        one for one in ids if typed in one.lower()
    ]


def _closest(cells: list[Cell], typed: str) -> list[Cell]:
    """Those that have the most of what was typed, allowing for slips."""
    words = {word for cell in cells for word in cell.id.lower().split("/")}
    alike = [
        {word for word in words if SequenceMatcher(None, part[:200], word[:200]).ratio() > 0.8}
        if part not in words
        else {part}
        for part in re.split("/+", typed)[:8]
    ]
    scores = [
        sum(not one.isdisjoint(cell.id.lower().split("/")) for one in alike) for cell in cells
    ]
    best = max([1, *scores])
    close = (cell for cell, score in zip(cells, scores, strict=True) if score == best)
    return sorted(close, key=_most_wanted_first)


def _most_wanted_first(cell: Cell) -> tuple[bool, bool, bool]:
    return not cell.failed, not cell.site, not cell.core


def _listed(cells: Sequence[Cell]) -> str:
    lines = [printable(f"{cell.id}  ({cell.verdict})") for cell in cells[:_SHOWN]]
    if len(cells) > _SHOWN:
        lines.append(f"and {len(cells) - _SHOWN:,} more")
    return "".join(f"\n  {line}" for line in lines)
