"""Finding the cell that a person means."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from ucxdiag.errors import UserError
from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.text import printable

_MAX_LISTED = 8
#: How alike a typed part must be to a part of an id, to count as a misspelling of it.
_MIN_SIMILARITY = 0.8


def list_all_cells(report: Report) -> list[Cell]:
    """Return the matrix's cells, then those on MPI's default path, then those without MPI."""
    return [*report.cells, *(report.site_mpi.cells if report.site_mpi else []), *report.without_mpi]


def find_cell(report: Report, typed: str) -> int:
    """Return the position in `list_all_cells` of the one cell that `typed` names.

    That is a whole id, some of its parts, or a piece of it. Raises UserError, with the candidates,
    if it names no cell that ran, or several.
    """
    cells = list_all_cells(report)
    positions: dict[str, int] = {}
    for position, cell in enumerate(cells):
        positions.setdefault(cell.id, position)
    ids = [typed] if typed in positions else _match_ids(list(positions), typed.strip().lower())
    matches = [positions[cell_id] for cell_id in ids]
    matches = [at for at in matches if cells[at].verdict != "skipped"] or matches[:1]
    # A failure's rerun without MPI has to be asked for, or it would make a short name ambiguous.
    matches = [at for at in matches if at < len(cells) - len(report.without_mpi)] or matches
    if len(matches) == 1:
        cell = cells[matches[0]]
        if cell.verdict == "skipped":
            raise UserError(printable(f"{cell.id} did not run: {cell.reason or 'it was skipped'}"))
        return matches[0]
    if matches:
        candidates = _format_list(sorted((cells[at] for at in matches), key=_most_wanted_first))
        raise UserError(f"{typed!r} fits {len(matches):,} cells; name one:{candidates}")
    if close := _find_closest([cells[at] for at in positions.values()], typed.lower()):
        raise UserError(f"no cell is called {typed!r}; the closest are:{_format_list(close)}")
    raise UserError(f"no cell is called {typed!r}; {suggest_cells(report)}")


def suggest_cells(report: Report) -> str:
    """Return the end of an error message, which lists the failed cells or else the slow ones."""
    cells = list_all_cells(report)
    failing = sorted((cell for cell in cells if cell.failed), key=_most_wanted_first)
    if failing:
        return f"these failed:{_format_list(failing)}"
    if pair := next((pair for pair in report.gpu_pairs if pair.has_run and pair.cell.failed), None):
        return printable(
            f"only pairs of GPUs failed. To get a reproducer for {pair.name}, run `matrix` again "
            f"with CUDA_VISIBLE_DEVICES={','.join(pair.cell.gpus)}"
        )
    slow = [cell for cell in cells if cell.site and cell.has_slow_route]
    return f"these are slow:{_format_list(slow)}" if slow else "no cell in this report failed"


def _split_id(cell_id: str) -> set[str]:
    return set(cell_id.lower().split("/"))


def _match_ids(ids: list[str], typed: str) -> list[str]:
    """Whole parts are tried first, so that `driver` does not also mean `driver-dlsym`."""
    parts = _split_id(typed.strip("/"))
    by_parts = [cell_id for cell_id in ids if parts <= _split_id(cell_id)]
    return by_parts or [cell_id for cell_id in ids if typed in cell_id.lower()]


def _find_closest(cells: list[Cell], typed: str) -> list[Cell]:
    """Return the cells whose ids have the most of the typed parts, allowing for misspellings."""
    known = {part for cell in cells for part in _split_id(cell.id)}
    readings = [_guess_parts(part, known) for part in re.split("/+", typed)[:8]]
    scores = [sum(bool(parts & _split_id(cell.id)) for parts in readings) for cell in cells]
    best = max([1, *scores])
    close = (cell for cell, score in zip(cells, scores, strict=True) if score == best)
    return sorted(close, key=_most_wanted_first)


def _guess_parts(typed: str, known: set[str]) -> set[str]:
    """Return the known parts that a typed part may stand for."""
    if typed in known:
        return {typed}
    # The comparison is quadratic, so its input is limited.
    return {
        part
        for part in known
        if SequenceMatcher(None, typed[:200], part[:200]).ratio() > _MIN_SIMILARITY
    }


def _most_wanted_first(cell: Cell) -> tuple[bool, bool, bool]:
    return not cell.failed, not cell.site, not cell.core


def _format_list(cells: Sequence[Cell]) -> str:
    lines = [printable(f"{cell.id}  ({cell.verdict})") for cell in cells[:_MAX_LISTED]]
    if len(cells) > _MAX_LISTED:
        lines.append(f"and {len(cells) - _MAX_LISTED:,} more")
    return "".join(f"\n  {line}" for line in lines)
