"""Which of the known messages a line is."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ucxdiag.explain.complaints import (
    SPEAKERS,
    complaint_kind,
    is_description,
    is_passed_check,
    level_of,
    what_is_said,
)
from ucxdiag.explain.knowledge import MESSAGES

_NUMBER = re.compile(r"0x[0-9a-f]+|[1-9]\d*|0\d+")
_NUMBERS_MATTER = re.compile(
    r"errno|shmget|return|res=|err:|error 201|bit 0x|dest_addr|[MGmg]i?[Bb]\b"
    r"|(?i:cuda\w* (?:failed|error)|expected)"
)
#: In a pattern: an escape, a class or a count; an innermost group; and plain text that no
#: quantifier makes optional.
_NOT_PLAIN = re.compile(r"\\.|\[(?:\\.|[^]])+\]|(?<=\{)[\d,]+\}")
_GROUP = re.compile(r"\([^()]*\)")
_PLAIN = re.compile(r"[\w /:=,-]+(?![?*{])")
_MOST_REMEMBERED = 4000


class Match(NamedTuple):
    name: str
    #: The part of the line that shows it, in lower case.
    matched: str = ""
    #: Whether it is an error that the program printed as a mere warning.
    mild: bool = False


class Matcher:
    """Remembers its answers, because most lines repeat an earlier one with other numbers."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, bool], list[Match]] = {}

    def matches(self, text: str, *, only_context: bool) -> list[Match]:
        key = (text if _NUMBERS_MATTER.search(text) else _NUMBER.sub("1", text), only_context)
        if key not in self._known:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            said = what_is_said(text)
            mute = only_context or is_passed_check(said) or is_description(said)
            message = [] if mute else _message(said)
            self._known[key] = [*_context(said), *message]
        return self._known[key]


def _context(text: str) -> list[Match]:
    matches = [*_find("hints", text.lower()), *_find("job", text.lower())]
    if "UCX" in text and level_of(text) == "chatter":
        # It lists all that UCX could do, which says nothing of what the job does.
        return [match for match in matches if match.name.startswith(("ucx", "nixl"))]
    return matches


def _message(text: str) -> list[Match]:
    lowered, level = text.lower(), level_of(text)
    if harmless := next(_find("harmless", lowered), None):
        return [harmless]
    kind = complaint_kind(text)
    complaint = [Match(kind)] if kind else []
    if level != "chatter" and (error := next(_find("errors", lowered), None)):
        of_a_library = kind in SPEAKERS or "ucx_utils" in text
        return [error._replace(mild=level == "warning" and not of_a_library), *complaint]
    if warning := next(_find("warnings", lowered), None):
        return [warning, *complaint] if kind in ("ucx-error", "exception") else [warning]
    return complaint


def _find(table: str, lowered: str) -> Iterator[Match]:
    last = ""
    for name, literal, pattern in _patterns(table):
        if literal in lowered and name != last and (found := _compiled(pattern).search(lowered)):
            last = name
            yield Match(name, found[0])


@cache
def _patterns(table: str) -> list[tuple[str, str, str]]:
    return [
        (name, required_text(pattern), pattern)
        for name, patterns in getattr(MESSAGES, table).items()
        for pattern in patterns
    ]


def required_text(pattern: str) -> str:
    """The longest text that every match has. Looking for it spares most lines the search."""
    outline, groups = _NOT_PLAIN.sub(".", pattern), 1
    while groups:
        outline, groups = _GROUP.subn(".", outline)
    return "" if "|" in outline else max(_PLAIN.findall(outline), key=len, default="")


#: Only when first needed: most logs call for few of them.
_compiled = cache(re.compile)
