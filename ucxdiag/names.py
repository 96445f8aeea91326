"""Checking the names that people type, and finding what a misspelt one was meant to be."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from ucxdiag.errors import InvalidValueError
from ucxdiag.text import quote_value

#: A pattern for the names of environment variables that every shell accepts.
VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"


def choose(kind: str, typed: str, valid: Collection[str]) -> str:
    """Return the valid name that `typed` spells, in any letter case.

    Any other name is refused as an unknown `kind`, such as "allocator", with the choices.
    """
    name = typed.strip().lower()
    if name in valid:
        return name
    # This guess may be loose, since all the choices follow it.
    closest = get_close_matches(name[:70], valid, n=1)
    guess = f" (did you mean {closest[0]}?)" if closest else ""
    raise InvalidValueError(
        f"unknown {kind} {quote_value(typed)}{guess}; choose from {', '.join(valid)}"
    )


def choose_all(kind: str, typed: Iterable[str] | None, valid: Collection[str]) -> list[str]:
    """Apply `choose` to several names, and return them in their order without repeats."""
    return list(dict.fromkeys(choose(kind, name, valid) for name in typed or ()))


def is_variable(name: str) -> bool:
    """Whether every shell accepts this as the name of an environment variable."""
    return re.fullmatch(VARIABLE, name) is not None


def normalise_variable(name: str) -> str:
    """Return a UCX variable's name in upper case. Others, such as OMPI_MCA_pml, are unchanged."""
    return name.upper() if name[:4].upper() == "UCX_" else name


def parse_vary(assignments: Iterable[str], source: str = "--vary") -> dict[str, list[str]]:
    """Return the distinct values that NAME=VALUE strings give each variable.

    `source` is the option or key that the strings came from, for an error message.
    """
    vary: dict[str, list[str]] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not is_variable(name):
            form = "NAME=VALUE, such as UCX_RNDV_THRESH=8192"
            raise InvalidValueError(f"{source} takes {form}, not {quote_value(assignment)}")
        if "\0" in value or value != value.encode(errors="replace").decode():
            raise InvalidValueError(f"the value of {name} is not text: {quote_value(value)}")
        vary.setdefault(normalise_variable(name), []).append(value)
    return {name: list(dict.fromkeys(values)) for name, values in vary.items()}


def find_intended_name(typed: str, known: Iterable[str], *, prefix: str = "") -> str | None:
    """Return the known name that `typed` is a misspelling of, if there is one.

    The two may differ in case, underscores, word order, `prefix`, and one or two typing errors.
    This is stricter than difflib, because `doctor` warns of every name for which it finds one.
    """
    typed_letters = _strip_to_letters(typed, prefix)
    allowed = 0 if len(typed_letters) < 3 else 1 if len(typed_letters) < 10 else 2
    candidates = []
    for name in known:
        letters = _strip_to_letters(name, prefix)
        # These two cheap tests spare most names the edit distance.
        if abs(len(typed_letters) - len(letters)) > allowed:
            continue
        if len(set(typed_letters) ^ set(letters)) > 2 * allowed:
            continue
        reordered = sorted(typed.upper().split("_")) == sorted(name.upper().split("_"))
        distance = 0 if reordered else _edit_distance(typed_letters, letters)
        if distance <= allowed:
            candidates.append((distance, len(name), name))
    return min(candidates)[2] if candidates else None


def _strip_to_letters(name: str, prefix: str) -> str:
    return "".join(filter(str.isalnum, name.upper().removeprefix(prefix)))


def _edit_distance(first: str, second: str) -> int:
    """Count the letters that are added, dropped, changed, or swapped with their neighbour."""
    rows = [list(range(len(second) + 1))]
    for i, letter in enumerate(first, 1):
        row = [i]
        for j, other in enumerate(second, 1):
            cost = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != other))
            if i > 1 and j > 1 and letter == second[j - 2] and other == first[i - 2]:
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows.append(row)
    return rows[-1][-1]
