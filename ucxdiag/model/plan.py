"""A plan: what a site asks the matrix to run, from flags or from a TOML file."""

from msgspec import Struct

PLAN_VERSION = 1
MAX_CELLS = 100_000


class KnownFailure(Struct, kw_only=True, forbid_unknown_fields=True):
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


class Plan(Struct, kw_only=True, forbid_unknown_fields=True):
    """An empty axis means the preset's."""

    schema_version: int = PLAN_VERSION
    preset: str = "default"
    transports: list[str] = []
    allocators: list[str] = []
    orders: list[str] = []
    operations: list[str] = []
    #: Values to try for each variable, in every combination.
    vary: dict[str, list[str]] = {}
    #: Seconds for each cell.
    timeout: float | None = None
    known_failures: list[KnownFailure] = []
