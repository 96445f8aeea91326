"""What a snippet format has to provide."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ucxdiag.model.report import Report
from ucxdiag.model.settings import Change
from ucxdiag.render.document import UNPRINTABLE


class Request(NamedTuple):
    change: Change
    #: Whether unloading a module restores the user's own value; None for the format's default.
    pushenv: bool | None


class Format(NamedTuple):
    write: Callable[[Request], list[str]]
    #: Given a variable and its value: what in them the format cannot hold, or None.
    obstacle: Callable[[str, str], str | None]
    comment: str = "#"
    #: Lines that must come before any comment.
    preamble: Sequence[str] = ()
    #: Lines that keep a snippet valid when it sets nothing.
    nothing: Sequence[str] = ()
    #: What the format cannot do, and so leaves to a person.
    steps_left: Callable[[Report], list[str]] = lambda _: []


def first_of(value: str, pattern: str = "(?!)") -> str | None:
    """In words, the first control character in a value, or else the first match of a pattern."""
    found = UNPRINTABLE.search(value) or re.search(pattern, value)
    return f"the {found[0]!r} at position {found.start() + 1} of the value" if found else None
