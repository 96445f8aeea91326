"""Checking the names that people type, and finding what a misspelt one was meant to be."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from ucxdiag.errors import Mistake
from ucxdiag.text import shown

#: The name of an environment variable, as every shell takes it.
VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"


def choose(kind: str, typed: str, valid: Collection[str]) -> str:
    """The valid name that `typed` spells, in any letter case."""
    if (name := name_spelling(typed)) not in valid:
        raise unknown(kind, typed, valid)
    return name


def choose_all(kind: str, typed: Iterable[str] | None, valid: Collection[str]) -> list[str]:
    """The same for several, in their order and without repeats."""
    return list(dict.fromkeys(choose(kind, name, valid) for name in typed or ()))


def unknown(kind: str, typed: str, valid: Collection[str]) -> Mistake:
    """The refusal of a name. Its guess may be loose, since all the choices follow it."""
    near = get_close_matches(typed[:70].lower(), valid, n=1)
    guess = f" (did you mean {near[0]}?)" if near else ""
    cause = f"unknown {kind} {shown(typed)}{guess}; choose from {', '.join(valid)}"
    return Mistake(cause, word=typed)


def name_spelling(typed: str) -> str:
    return typed.strip().lower()


def is_variable(name: str) -> bool:
    return re.fullmatch(VARIABLE, name) is not None


def variable_spelling(name: str) -> str:
    """UCX's variables are all upper case. Others, such as OMPI_MCA_pml, keep their spelling."""
    return name.upper() if name[:4].upper() == "UCX_" else name


def parse_vary(assignments: Iterable[str], source: str = "--vary") -> dict[str, list[str]]:
    """The values that NAME=VALUE strings give each variable. A refusal names `source`."""
    vary: dict[str, dict[str, None]] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not is_variable(name):
            form = "NAME=VALUE, such as UCX_RNDV_THRESH=8192"
            raise Mistake(f"{source} takes {form}, not {shown(assignment)}", word=name)
        if "\0" in value or value != value.encode(errors="replace").decode():
            raise Mistake(f"the value of {name} is not text: {shown(value)}", word=name)
        vary.setdefault(variable_spelling(name), {})[value] = None
    return {name: list(values) for name, values in vary.items()}


def meant(typed: str, known: Iterable[str], *, prefix: str = "") -> str | None:
    """The known name that differs only in case, underscores, word order or a slip or two.

    Stricter than difflib, because a health check warns of a name for which this finds one.
    """
    word = _letters(typed, prefix)
    allowed = 0 if len(word) < 3 else 1 if len(word) < 10 else 2
    best: tuple[int, int, str] | None = None
    for name in known:
        other = _letters(name, prefix)
        if len(set(word) ^ set(other)) > 2 * allowed or abs(len(word) - len(other)) > allowed:
            continue
        reordered = sorted(typed.upper().split("_")) == sorted(name.upper().split("_"))
        slips = 0 if reordered else _slips(word, other)
        if slips <= allowed:
            candidate = (slips, len(name), name)
            best = min(best or candidate, candidate)
    return best[2] if best else None


def _letters(name: str, prefix: str) -> str:
    return "".join(filter(str.isalnum, name.upper().removeprefix(prefix)))


def _slips(one: str, other: str) -> int:
    """Letters added, dropped, changed, or swapped with their neighbour."""
    rows = [list(range(len(other) + 1))]
    for i, letter in enumerate(one, 1):
        row = [i]
        for j, theirs in enumerate(other, 1):
            cost = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (letter != theirs))
            if i > 1 and j > 1 and letter == other[j - 2] and theirs == one[i - 2]:
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows.append(row)
    return rows[-1][-1]
