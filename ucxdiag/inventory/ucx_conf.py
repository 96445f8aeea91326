"""Which ucx.conf files a UCX release reads, and what it makes of them."""

import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

NAME = "ucx.conf"
#: Keys that limit the rest of their section to some hardware, from UCX 1.17.
FILTERS = ("CPU vendor", "CPU model", "Product name")
#: UCX reads this many bytes at a time, and takes the rest of a longer line for a new line.
_LINE_BYTES = 199
_COMMENT = re.compile(r"\s;.*", re.DOTALL | re.ASCII)
_SPACE = " \t\n\r\v\f"


class Line(NamedTuple):
    name: str
    value: str
    #: Whether its section is for some hardware only, and whether this host is let in.
    filtered: bool = False
    applies: bool = True
    #: How UCX's reading differs from what the writer must have meant.
    note: str = ""


def installed_files(release: tuple[int, ...], built_in: list[str], libucs: str) -> list[str]:
    """The files that belong to the installation, weakest first. They need not exist."""
    if release < (1, 11):
        return []
    files = [os.path.join(directory, NAME) for directory in built_in]
    if release >= (1, 13):
        beside = "../etc/ucx" if release >= (1, 17) else "../etc"
        files.append(os.path.join(os.path.dirname(libucs), beside, NAME))
    return files


def personal_files(release: tuple[int, ...], environment: Mapping[str, str]) -> list[str]:
    """The files that override the installation's, weakest first."""
    if release < (1, 12):
        return []
    directories = [environment.get("HOME"), environment.get("UCX_CONFIG_DIR"), "."]
    return [f"{directory}/{NAME}" for directory in directories if directory is not None]


def read_lines(path: str | Path, hardware: Mapping[str, str]) -> Iterator[Line]:
    """A file's assignments in order. `hardware` has a value for each filter that UCX knows."""
    current, filtered, applies = "", False, True
    for section, name, value, note in _entries(path):
        if section != current:
            current, filtered, applies = section, False, True
        if name in hardware:
            filtered = True
            applies = applies and fnmatchcase(hardware[name].lower(), value.lower())
        elif name not in FILTERS:
            yield Line(name, value, filtered, applies, note or _slip(value))


def _entries(path: str | Path) -> Iterator[tuple[str, str, str, str]]:
    section = name = ""
    with open(path, "rb") as file:
        for number, raw in enumerate(iter(lambda: file.readline(_LINE_BYTES), b"")):
            line = os.fsdecode(raw.partition(b"\0")[0])
            text = (line if number else line.removeprefix("\ufeff")).strip(_SPACE)
            if not text or text[0] in ";#":
                continue
            if name and line[0] in _SPACE:
                yield section, name, text, "an indented line below it has replaced its value"
            elif text[0] == "[":
                if header := re.match(r"\[([^\]]*)\]", _COMMENT.sub("", text)):
                    section, name = header[1], ""
            elif pair := re.match("([^=:]*)[=:](.*)", _COMMENT.sub("", text), re.DOTALL):
                name = pair[1].rstrip(_SPACE)
                cut = len(raw) == _LINE_BYTES and file.peek(1)[:1].strip() and raw[-1:] != b"\n"
                note = f"UCX has cut the line after {_LINE_BYTES} bytes" if cut else ""
                yield section, name, pair[2].strip(_SPACE), note


def _slip(value: str) -> str:
    if re.search(r"\s#", value):
        return "the # comment is part of the value, since only ; starts one there"
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return "the quotes are part of the value"
    return ""
