"""The settings that are tried besides the site's own."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod

from ucxdiag.model.errors import UserError
from ucxdiag.model.plan import MAX_CELLS
from ucxdiag.model.settings import Change

COMBINATIONS: tuple[Change, ...] = tuple(
    {"UCX_MEM_EVENTS": events, "UCX_MEMTYPE_CACHE": cache}
    for events in ("yes", "no")
    for cache in ("y", "n")
)
#: Brings the old misdetection back on any modern UCX, which shows that the matrix can see it.
CONTROL: Change = {"UCX_MEM_CUDA_HOOK_MODE": "reloc"}
#: Worth trying on any failure. The first has fewer side effects.
CACHE_OFF: Change = {"UCX_MEMTYPE_CACHE": "n"}
EVENTS_OFF: Change = {"UCX_MEM_EVENTS": "no"}

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def parse_vary(assignments: Iterable[str]) -> dict[str, list[str]]:
    """The values that `--vary NAME=VALUE` flags give each variable."""
    vary: dict[str, dict[str, None]] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not _NAME.fullmatch(name):
            raise UserError(
                f"--vary takes NAME=VALUE, such as UCX_RNDV_THRESH=8192, not {assignment!r}"
            )
        if "\0" in value or value != value.encode(errors="replace").decode():
            raise UserError(f"the value of {name} is not text: {value!r}")
        # UCX's names are upper case; other libraries' (OMPI_MCA_pml) are not.
        if name.upper().startswith("UCX_"):
            name = name.upper()
        vary.setdefault(name, {})[value] = None
    return {name: list(values) for name, values in vary.items()}


def count_vary_changes(vary: Mapping[str, Sequence[str]]) -> int:
    """How many changes `vary_changes` gives, or some number over the limit on cells."""
    counts = [len(values) + 1 for values in vary.values() if values]
    return prod(counts[: MAX_CELLS.bit_length() + 1]) - 1


def vary_changes(vary: Mapping[str, Sequence[str]]) -> list[Change]:
    """Every combination in which each variable has one of its values or is left alone."""
    if count_vary_changes(vary) > MAX_CELLS:
        raise UserError(f"the varied settings make more than {MAX_CELLS:,} combinations")
    choices = [
        [None, *((name, value) for value in values)] for name, values in vary.items() if values
    ]
    changes: list[Change] = [dict(filter(None, picks)) for picks in product(*choices)]
    return sorted(filter(None, changes), key=len)
