"""Checking a name that a person typed against the valid ones."""

from collections.abc import Collection

from ucxdiag.model.errors import UserError


def choose(kind: str, typed: str, valid: Collection[str]) -> str:
    """The valid name that `typed` spells, in any letter case."""
    name = typed.strip().lower()
    if name not in valid:
        raise UserError(f"unknown {kind} {typed!r}; choose from {', '.join(valid)}")
    return name
