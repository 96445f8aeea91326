"""Checking the names that people type, and finding what a misspelt one was meant to be."""

from collections.abc import Collection, Iterable

from ucxdiag.model.errors import UserError


def choose(kind: str, typed: str, valid: Collection[str]) -> str:
    """The valid name that `typed` spells, in any letter case."""
    name = typed.strip().lower()
    if name not in valid:
        raise UserError(f"unknown {kind} {typed!r}; choose from {', '.join(valid)}")
    return name


def meant(typed: str, known: Iterable[str], *, prefix: str = "") -> str | None:
    """The known name that differs only in case, underscores, word order or a slip or two."""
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
