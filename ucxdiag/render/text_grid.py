"""A grid as 80-column text."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest

from ucxdiag.render.colour import paint
from ucxdiag.render.grid import Column, Grid
from ucxdiag.text import WIDTH, printable, shorten, wrap

_MAX_NAME_WIDTH = 24
#: The least and the most room at the left, where the names are not laid out in two columns.
_MIN_MARGIN, _MAX_MARGIN = 20, 44


def format_grid(grid: Grid, colour: bool) -> Iterator[str]:
    """Yield a grid's lines. If too wide, it loses its plain words, and then comes in pieces."""
    widths = {column.key: _measure_column(grid, column) for column in grid.columns}
    room = WIDTH - sum(widths.values())
    name_width, margin = _measure_margin(grid, room - len(widths))
    # A narrow gap reads better than a second piece of the grid.
    gap = 1 if len(widths) <= room - margin < 2 * len(widths) else 2

    def format_line(left: str, piece: Grid, texts: Iterable[tuple[str, str]]) -> str:
        """Return one line of the grid. `texts` has a text and its style for each column."""
        parts = [left.ljust(margin)]
        for (text, style), column in zip(texts, piece.columns, strict=True):
            parts.append(paint(text, style, colour) + " " * (widths[column.key] - len(text)))
        return (" " * gap).join(parts).rstrip()

    pieces = grid.split(WIDTH - margin, lambda column: gap + widths[column.key])
    for index, piece in enumerate(pieces):
        if index:
            yield ""
        if grid.title:
            title = wrap(shorten(piece.title, 400), break_words=True)
            yield from (paint(line, "title", colour) for line in title)
        # Heads of different heights end on the same line.
        for line in range(-max(len(column.head) for column in piece.columns), 0):
            heads = [
                printable(column.head[line]) if -line <= len(column.head) else ""
                for column in piece.columns
            ]
            yield format_line(
                _format_corner(grid, line, margin), piece, [(one, "") for one in heads]
            )
        for row, entries in piece.list_rows():
            first, *rest = _format_label(*grid.get_label(row), name_width, margin)
            texts = [(entry.text, entry.tone) if entry else ("", "") for entry in entries]
            yield format_line(first, piece, texts)
            yield from rest
    for note in grid.notes:
        yield from wrap(shorten(note, 400), break_words=True)


def _measure_column(grid: Grid, column: Column) -> int:
    texts = [entry.text for entry in grid.entries[column.key].values()]
    return max(len(printable(text)) for text in [*column.head, *texts])


def _measure_margin(grid: Grid, room: int) -> tuple[int, int]:
    """Return the width of the names, or 0 if no plain words follow them, and the margin's."""
    labels = [(printable(name), words) for name, words in map(grid.get_label, grid.rows)]
    variables = [len(printable(name)) for name in grid.variables]
    least = max([len(grid.row_axis), *variables])
    longest = max(len(name) for name, _ in labels)
    if described := [(name, words) for name, words in labels if words]:
        name_width = min(
            _MAX_NAME_WIDTH, max(len(grid.row_axis), *(len(name) for name, _ in described))
        )
        margin = max(
            least, name_width + 2 + max([*variables, *(len(words) for _, words in described)])
        )
        if margin <= room:
            return name_width, max(margin, min(longest, _MAX_MARGIN, room - len(grid.columns)))
    return 0, max(least, min(longest, _MAX_MARGIN, max(room - len(grid.columns), _MIN_MARGIN)))


def _format_corner(grid: Grid, line: int, margin: int) -> str:
    """Return what stands left of a line of the heads. The last line is -1."""
    variable = printable(grid.variables[line]) if -line <= len(grid.variables) else ""
    fits = line == -1 and len(grid.row_axis) + len(variable) + 2 * bool(variable) <= margin
    title = grid.row_axis if fits else ""
    return title + variable.rjust(margin - len(title))


def _format_label(name: str, words: str, name_width: int, margin: int) -> list[str]:
    name = shorten(name, 200)
    if not (words and name_width):
        return wrap(name, "", "  ", width=margin, break_words=True) or [""]
    names = wrap(name, "", "  ", width=name_width, break_words=True)
    return [
        f"{one:<{name_width}}  {other}".rstrip()
        for one, other in zip_longest(names, [words], fillvalue="")
    ]
