"""The UCX settings that a command runs with: the site's, and those that it makes for itself."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.model.stack import Setting, Ucx

_MAX_SCRIPT_BYTES = 256 << 10
_VALUE = r"""["']?(?P<value>[^\s"';]*)"""
_FORMS = (
    # Shells, -x, --export, and Python's os.environ.
    re.compile(rf"""(?<![\w${{])(?P<name>UCX_\w+)(=|["']\]\s*=\s*)(?!=){_VALUE}"""),
    re.compile(rf"(-g?env|\bsetenv)\s+(?P<name>UCX_\w+)\s+{_VALUE}"),
    re.compile(r"\bunset\s+(?P<name>UCX_\w+)"),
)
_CLEARS_ALL = re.compile(
    r"\s(-g?env(none|list)|--cleanenv|--containall|--export[= ](?!ALL))|\benv\s+-i\b"
)


class Assignment(NamedTuple):
    #: None where the whole environment is withheld.
    name: str | None
    #: None where it is unset or computed.
    value: str | None
    where: str
    #: A script runs after `try` has made its change, and so overrides it.
    in_script: bool = False


def assignments(command: Sequence[str]) -> list[Assignment]:
    line = " ".join(word for word in command if not _is_inline_script(word))
    found = list(_in_text(line, "the command line", in_script=False))
    for word in command:
        if _is_inline_script(word):
            found += _in_text(word, "the script on the command line", in_script=True)
        for number, text in enumerate(_script_lines(word), 1):
            if not text.lstrip().startswith("#"):
                found += _in_text(text, f"line {number} of {word}", in_script=True)
    return found


def _is_inline_script(word: str) -> bool:
    return len(word.split()) > 1


def _in_text(text: str, where: str, *, in_script: bool) -> Iterator[Assignment]:
    # srun's --export separates variables with commas.
    text = re.sub(r",(?=\w+=)", " ", text)
    for form in _FORMS:
        for match in form.finditer(text):
            value = match.groupdict().get("value")
            literal = value and not re.search(r"[$`(]", value)
            yield Assignment(match["name"], value if literal else None, where, in_script)
    if _CLEARS_ALL.search(text):
        yield Assignment(None, None, where, in_script)


def _script_lines(word: str) -> list[str]:
    path = word if os.path.isfile(word) else shutil.which(word)
    if not path or os.path.realpath(path).startswith("/proc/"):
        return []
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_SCRIPT_BYTES)
    except OSError:
        return []
    return [] if b"\0" in data else data.decode(errors="replace").splitlines()


def site_settings(
    ucx: Ucx, environment: Mapping[str, str], own: Iterable[Assignment]
) -> dict[str, Setting]:
    """From ucx.conf files, the environment and the command itself; the later wins."""
    settings = {setting.name: setting for setting in ucx.settings}
    inherited = [Assignment(name, value, "environment") for name, value in environment.items()]
    for name, value, where, _ in [*inherited, *own]:
        if name and name.startswith("UCX_") and value is not None:
            known = settings.get(name) or Setting(name=name, value=value, source=where)
            underneath = known.value if known.from_file else known.underneath
            settings[name] = replace(known, value=value, source=where, underneath=underneath)
    return settings
