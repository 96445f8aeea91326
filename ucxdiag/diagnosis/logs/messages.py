"""Naming what a line says: which signs it matches, and whether it reports a failure."""

import re

from ucxdiag.diagnosis.logs import signs
from ucxdiag.diagnosis.logs.failures import failure_kind, is_chatter

_ERRORS, _WARNINGS, _CONTEXT = (
    [(name, re.compile(pattern)) for name, pattern in table.items()]
    for table in (signs.ERRORS, signs.WARNINGS, signs.CONTEXT)
)
_NUMBER = re.compile(r"0x[0-9a-f]+|[1-9]\d*|0\d+")
_NUMBERS_MATTER = re.compile(
    r"errno|shmget|return|res=|err:|error 201|bit 0x|[MGmg]i?[Bb]\b|(?i:cuda\w* (?:failed|error))"
)
_HUGE_PAGES_REFUSED = re.compile(signs.HUGE_PAGES_REFUSED)
_MOST_REMEMBERED = 4000

#: A sign's name, and the part of the line that matched it.
Match = tuple[str, str]


class Matcher:
    """Remembers its answers, because most lines repeat an earlier one with other numbers."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, bool], list[Match]] = {}

    def matches(self, text: str, *, only_context: bool) -> list[Match]:
        key = (text if _NUMBERS_MATTER.search(text) else _NUMBER.sub("1", text), only_context)
        if key not in self._known:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            self._known[key] = _matches(text, only_context)
        return self._known[key]


def _matches(text: str, only_context: bool) -> list[Match]:
    lowered = text.lower()
    matches = [(name, found[0]) for name, pattern in _CONTEXT if (found := pattern.search(lowered))]
    if is_chatter(text):
        # It lists all that UCX could do, which says nothing of what the job does.
        matches = [match for match in matches if match[0].startswith("ucx")]
    if only_context:
        return matches
    if found := _HUGE_PAGES_REFUSED.search(lowered):
        return [*matches, ("harmless", found[0])]
    kind = failure_kind(text)
    for name, pattern in _WARNINGS if is_chatter(text) else _ERRORS + _WARNINGS:
        if found := pattern.search(lowered):
            matches.append((name, found[0]))
            # A known warning is a failure only if UCX called it an error.
            if kind != "ucx-error" and name in signs.WARNINGS:
                return matches
            break
    return [*matches, (kind, "")] if kind else matches
