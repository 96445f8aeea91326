"""The guard as one of a cell's settings, and what a run of the matrix found of it."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from ucxdiag.model.settings import Change, Recommendation

#: No variable: each host puts its own copy in front of its own LD_PRELOAD, and ids stay stable.
GUARD: Change = {"guard": "preloaded"}
NO_GUARD: Change = dict.fromkeys(GUARD)
GuardOutcome: TypeAlias = Literal[
    "proved",
    "cures-less",
    "breaks",
    "stood-aside",
    "no-cure",
    "unconfirmed",
    "not-needed",
    "not-tried",
    "in-use",
]


class Guard(Struct, kw_only=True):
    """The guard, tried in place of the part of the fix that turns UCX's cache off."""

    outcome: GuardOutcome
    #: The outcome and its reason, in words.
    summary: str
    #: The library's path; several where the hosts differ.
    paths: list[str] = []
    #: Null unless proved. Its variables are those that are needed besides the guard.
    fix: Recommendation | None = None


def has_guard(change: Mapping[str, str | None]) -> bool:
    return GUARD.items() <= change.items()


def variables_of(change: Mapping[str, str | None]) -> Change:
    """A change without what it says of the guard."""
    ours = (*GUARD.items(), *NO_GUARD.items())
    return {name: value for name, value in change.items() if (name, value) not in ours}
