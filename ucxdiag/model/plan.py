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
        """Whether this entry is about the cell, whatever the cell's verdict."""
        return (
            (self.cell is None or self.cell == cell.id or fnmatchcase(cell.id, self.cell))
            and self.transport in (None, cell.transport)
            and self.allocator in (None, *cell.allocators)
            and self.order in (None, cell.order)
            and self.operation in (None, cell.operation)
        )


class Plan(Struct, kw_only=True):
    """What the matrix is asked to run. An axis that is empty is taken from the preset."""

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

    @property
    def includes_mpi(self) -> bool:
        """Whether MPI is to be tested, which it is unless only other transports are named."""
        return not self.transports or "mpi" in self.transports

    def with_overrides(self, fields: Mapping[str, Any]) -> Self:
        """Return a copy with the fields that are given and not empty. `vary` is merged by name."""
        given = {name: value for name, value in fields.items() if value}
        return replace(self, **{**given, "vary": {**self.vary, **given.get("vary", {})}})

    def find_known_failure_reason(self, cell: Cell) -> str | None:
        """Return the reason for which the plan accepts a failing cell of the site's, if it does."""
        if not (cell.site and cell.failures):
            return None
        entries = (entry for entry in self.known_failures if entry.verdict in (None, cell.verdict))
        # A failure at start-up is recorded on whichever cell came first, but is not its fault.
        if cell.ended_at_start_up:
            entries = (
                entry for entry in entries if not (entry.allocator or entry.cell or entry.operation)
            )
        return next((entry.reason for entry in entries if entry.covers(cell)), None)


def count_vary_combinations(vary: Mapping[str, Sequence[str]]) -> int:
    """Count the combinations of varied settings. Above MAX_CELLS, the count may be too low."""
    counts = [len(values) + 1 for values in vary.values() if values]
    return prod(counts[: MAX_CELLS.bit_length() + 1]) - 1


def list_vary_combinations(vary: Mapping[str, Sequence[str]]) -> list[Variables]:
    """Return every combination in which each variable has one of its values or is left alone.

    The smallest come first, and the one that changes nothing is left out.
    """
    if count_vary_combinations(vary) > MAX_CELLS:
        raise UserError(f"the varied settings make more than {MAX_CELLS:,} combinations")
    choices = [
        [None, *((name, value) for value in values)] for name, values in vary.items() if values
    ]
    changes: list[Variables] = [dict(filter(None, picks)) for picks in product(*choices)]
    return sorted(filter(None, changes), key=len)
