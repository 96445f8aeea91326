"""Which ucx.conf files a UCX release reads, and what it makes of them."""

import os
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ucxdiag.model import releases
from ucxdiag.model.releases import Release

NAME = "ucx.conf"
#: Keys that limit the rest of their section to some hardware. Older releases have none.
FILTERS = ("CPU vendor", "CPU model", "Product name")
#: UCX reads this many bytes at a time, and takes the rest of a longer line for a new line.
_LINE_BYTES = 199
_COMMENT = re.compile(r"\s;.*", re.DOTALL | re.ASCII)
_SPACE = " \t\n\r\v\f"


class Line(NamedTuple):
    """One assignment in a ucx.conf, as UCX reads it."""

    name: str
    value: str
    #: Whether its section is for some hardware only, and whether this host has that hardware.
    filtered: bool = False
    applies: bool = True
    #: How UCX's reading differs from what the writer must have meant.
    note: str = ""


def installed_files(release: Release, built_in: list[str], libucs: str) -> list[str]:
    """Return the installation's files, lowest priority first. They need not exist.

    `built_in` has the directories that were compiled into the library at the path `libucs`.
    """
    if not releases.ReadsUcxConf.holds_for(release):
        return []
    files = [os.path.join(directory, NAME) for directory in built_in]
    if releases.UcxConfNearLibrary.holds_for(release):
        relative = "../etc/ucx" if releases.UcxConfInEtcUcx.holds_for(release) else "../etc"
        files.append(os.path.join(os.path.dirname(libucs), relative, NAME))
    return files


def personal_files(release: Release, environment: Mapping[str, str]) -> list[str]:
    """Return the files that override the installation's, lowest priority first."""
    if not releases.PersonalUcxConf.holds_for(release):
        return []
    directories = [environment.get("HOME"), environment.get("UCX_CONFIG_DIR"), "."]
    return [f"{directory}/{NAME}" for directory in directories if directory is not None]


def read_lines(path: str | Path, hardware: Mapping[str, str]) -> Iterator[Line]:
    """Yield a file's assignments in order. `hardware` has this host's value for each filter."""
    current_section, filtered, applies = "", False, True
    for section, name, value, note in _parse_ini(path):
        if section != current_section:
            current_section, filtered, applies = section, False, True
        if name in hardware:
            filtered = True
            applies = applies and fnmatchcase(hardware[name].lower(), value.lower())
        elif name not in FILTERS:
            yield Line(name, value, filtered, applies, note or _note_shell_syntax(value))


def _parse_ini(path: str | Path) -> Iterator[tuple[str, str, str, str]]:
    """Yield (section, name, value, note) for each key, with the quirks of UCX's INI parser."""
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
                fills_buffer = len(raw) == _LINE_BYTES and not raw.endswith(b"\n")
                cut = fills_buffer and file.peek(1)[:1].strip()
                note = f"UCX has cut the line after {_LINE_BYTES} bytes" if cut else ""
                yield section, name, pair[2].strip(_SPACE), note


def _note_shell_syntax(value: str) -> str:
    """Return a note on a comment or quotes that UCX takes for part of the value, if any."""
    if re.search(r"\s#", value):
        return "the # comment is part of the value, since only ; starts one there"
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return "the quotes are part of the value"
    return ""
