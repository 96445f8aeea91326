"""A plan: what a site asks the matrix to run, from flags or from a TOML file."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from math import prod
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from ucxdiag.errors import UserError
from ucxdiag.model.cell import Cell
from ucxdiag.model.settings import Variables

PLAN_VERSION = 1
MAX_CELLS = 100_000


class KnownFailure(Struct, kw_only=True):
    """Cells whose failure is accepted. Each axis that is given must match."""

    reason: str
    #: A cell id, or a shell-style pattern of them.
    cell: str | None = None
    transport: str | None = None
    allocator: str | None = None
    order: str | None = None
    operation: str | None = None
    #: Accept this verdict only, instead of any failure.
    verdict: str | None = None

    def covers(self, cell: Cell) -> bool:
        """Whether it speaks of this cell, whatever became of it."""
        return (
            (self.cell is None or self.cell == cell.id or fnmatchcase(cell.id, self.cell))
            and self.transport in (None, cell.transport)
            and self.allocator in (None, *cell.allocators)
            and self.order in (None, cell.order)
            and self.operation in (None, cell.operation)
        )


class Plan(Struct, kw_only=True):
    """An empty axis means the preset's."""

    schema_version: int = PLAN_VERSION
    preset: str = "default"
    transports: list[str] = []
    allocators: list[str] = []
    orders: list[str] = []
    operations: list[str] = []
    #: Values to try for each variable, in every combination.
    vary: dict[str, list[str]] = {}
    #: Whether to try the guard as a fix too.
    guard: bool = False
    #: Seconds for each cell.
    timeout: float | None = None
    known_failures: list[KnownFailure] = []

    def overridden(self, fields: Mapping[str, Any]) -> Self:
        """With those of these fields that are not empty. Varied settings are replaced by name."""
        given = {name: value for name, value in fields.items() if value}
        return replace(self, **{**given, "vary": {**self.vary, **given.get("vary", {})}})

    def excuse_for(self, cell: Cell) -> str | None:
        """The reason for which one of the site's failing cells is accepted, if it is."""
        if not (cell.site and cell.failures):
            return None
        known = (one for one in self.known_failures if one.verdict in (None, cell.verdict))
        # A start-up failure is borne by whichever cell came first, but is not about that cell.
        if cell.ended_at_start_up:
            known = (one for one in known if not (one.allocator or one.cell or one.operation))
        return next((one.reason for one in known if one.covers(cell)), None)


def count_vary_changes(vary: Mapping[str, Sequence[str]]) -> int:
    """How many changes `vary_changes` gives, or some number over the limit on cells."""
    counts = [len(values) + 1 for values in vary.values() if values]
    return prod(counts[: MAX_CELLS.bit_length() + 1]) - 1


def vary_changes(vary: Mapping[str, Sequence[str]]) -> list[Variables]:
    """Every combination in which each variable has one of its values or is left alone."""
    if count_vary_changes(vary) > MAX_CELLS:
        raise UserError(f"the varied settings make more than {MAX_CELLS:,} combinations")
    choices = [
        [None, *((name, value) for value in values)] for name, values in vary.items() if values
    ]
    changes: list[Variables] = [dict(filter(None, picks)) for picks in product(*choices)]
    return sorted(filter(None, changes), key=len)
