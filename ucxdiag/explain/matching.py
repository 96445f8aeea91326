"""Matching a line against the known messages."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ucxdiag.explain.complaints import (
    LIBRARY_ERRORS,
    classify_complaint,
    is_description,
    is_own_mistake,
    is_passed_check,
    parse_level,
    remove_false_alarms,
)
from ucxdiag.explain.knowledge import MESSAGES

_NUMBER = re.compile(r"0x[0-9a-f]+|[1-9]\d*|0\d+")
#: In these lines a number's value decides the match, so they are cached with their numbers.
_NUMBERS_MATTER = re.compile(
    r"errno|shmget|return|res=|err:|error 201|bit 0x|dest_addr|[MGmg]i?[Bb]\b"
    r"|(?i:cuda\w* (?:failed|error)|expected)"
)
#: An escape, a character class or a count, in the text of a pattern.
_NOT_PLAIN = re.compile(r"\\.|\[(?:\\.|[^]])+\]|(?<=\{)[\d,]+\}")
#: An innermost group.
_GROUP = re.compile(r"\([^()]*\)")
#: Literal text that no quantifier makes optional.
_PLAIN = re.compile(r"[\w /:=,-]+(?![?*{])")
_MAX_CACHED = 4000


class Match(NamedTuple):
    """A known message that a line holds."""

    name: str
    #: The part of the line that shows it, in lower case.
    matched: str = ""
    #: Whether it is an error that the program printed as a mere warning.
    is_only_warning: bool = False


class Matcher:
    """Matches lines, with a cache, since most lines repeat an earlier one with other numbers."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, bool], list[Match]] = {}

    def matches(self, text: str, *, only_context: bool) -> list[Match]:
        """Return the known messages in a line.

        With `only_context`, look only for what the job uses, and not for errors or warnings.
        """
        key = (text if _NUMBERS_MATTER.search(text) else _NUMBER.sub("1", text), only_context)
        if key not in self._cache:
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            cleaned = remove_false_alarms(text)
            is_no_message = only_context or is_passed_check(cleaned) or is_description(cleaned)
            message = [] if is_no_message else _match_message(cleaned)
            self._cache[key] = [*_match_context(cleaned), *message]
        return self._cache[key]


def _match_context(text: str) -> list[Match]:
    matches = [*_find("hints", text.lower()), *_find("job", text.lower())]
    if "UCX" in text and parse_level(text) == "info":
        # UCX's own log lists all that UCX could do, not what the job does.
        return [match for match in matches if match.name.startswith(("ucx", "nixl"))]
    return matches


def _match_message(text: str) -> list[Match]:
    lowered, level = text.lower(), parse_level(text)
    if harmless := next(_find("harmless", lowered), None):
        return [harmless]
    kind = classify_complaint(text)
    complaint = [Match(kind)] if kind else []
    if kind == "library-trouble":
        complaint.append(Match("trouble"))
    elif kind == "exception" and is_own_mistake(text):
        complaint.append(Match("own-mistake"))
    if level != "info" and (error := next(_find("errors", lowered), None)):
        from_library = kind in LIBRARY_ERRORS or "ucx_utils" in text
        return [error._replace(is_only_warning=level == "warning" and not from_library), *complaint]
    if warning := next(_find("warnings", lowered), None):
        return [warning, *complaint] if kind in ("ucx-error", "exception") else [warning]
    return complaint


def _find(table: str, lowered: str) -> Iterator[Match]:
    last = ""
    for name, literal, pattern in _list_patterns(table):
        if literal in lowered and name != last and (found := _compile(pattern).search(lowered)):
            last = name
            yield Match(name, found[0])


@cache
def _list_patterns(table: str) -> list[tuple[str, str, str]]:
    return [
        (name, find_required_text(pattern), pattern)
        for name, patterns in getattr(MESSAGES, table).items()
        for pattern in patterns
    ]


def find_required_text(pattern: str) -> str:
    """Return the longest literal in every match, which spares most lines the pattern's search."""
    outline, groups = _NOT_PLAIN.sub(".", pattern), 1
    while groups:
        outline, groups = _GROUP.subn(".", outline)
    return "" if "|" in outline else max(_PLAIN.findall(outline), key=len, default="")


#: Patterns are compiled on first use, since most logs need few of them.
_compile = cache(re.compile)
