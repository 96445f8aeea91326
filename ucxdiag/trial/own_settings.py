"""The UCX settings that a command runs with: the site's, and those that it makes for itself."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.model.stack import ENVIRONMENT, Setting, Ucx

_MAX_SCRIPT_BYTES = 256 << 10
_VALUE = r"""["']?(?P<value>[^\s"';]*)"""
#: The ways to set or unset a UCX variable in a command line or a script.
_FORMS = (
    # This one covers shells, -x, --export and Python's os.environ.
    re.compile(rf"""(?<![\w${{])(?P<name>UCX_\w+)(=|["']\]\s*=\s*)(?!=){_VALUE}"""),
    re.compile(rf"(-g?env|\bsetenv)\s+(?P<name>UCX_\w+)\s+{_VALUE}"),
    re.compile(r"\bunset\s+(?P<name>UCX_\w+)"),
)
#: Options with which a launcher, a container or `env` withholds the environment.
_CLEARS_ALL = re.compile(
    r"\s(-g?env(none|list)|--cleanenv|--containall|--export[= ](?!ALL))|\benv\s+-i\b"
)


class Assignment(NamedTuple):
    """A place where the user's command changes a UCX variable."""

    #: None where the whole environment is withheld.
    name: str | None
    #: None where the variable is unset, or its value is computed.
    value: str | None
    #: The place as a phrase, such as "line 2 of job.sh".
    place: str
    #: A script runs after `try` has made its change, and so overrides it.
    in_script: bool = False


def find_assignments(command: Sequence[str]) -> list[Assignment]:
    """Return the assignments on a command line, and in the scripts that it names."""
    line = " ".join(word for word in command if not _is_inline_script(word))
    found = list(_parse_assignments(line, "the command line", in_script=False))
    for word in command:
        if _is_inline_script(word):
            found += _parse_assignments(word, "the script on the command line", in_script=True)
        for number, text in enumerate(_read_script(word), 1):
            if not text.lstrip().startswith("#"):
                found += _parse_assignments(text, f"line {number} of {word}", in_script=True)
    return found


def _is_inline_script(word: str) -> bool:
    return len(word.split()) > 1


def _parse_assignments(text: str, place: str, *, in_script: bool) -> Iterator[Assignment]:
    # srun's --export separates variables with commas.
    text = re.sub(r",(?=\w+=)", " ", text)
    for form in _FORMS:
        for match in form.finditer(text):
            value = match.groupdict().get("value")
            literal = value and not re.search(r"[$`(]", value)
            yield Assignment(match["name"], value if literal else None, place, in_script)
    if _CLEARS_ALL.search(text):
        yield Assignment(None, None, place, in_script)


def _read_script(word: str) -> list[str]:
    """Return the lines of the text file that a word names, or none if it names no such file."""
    path = word if os.path.isfile(word) else shutil.which(word)
    if not path or os.path.realpath(path).startswith("/proc/"):
        return []
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_SCRIPT_BYTES)
    except OSError:
        return []
    return [] if b"\0" in data else data.decode(errors="replace").splitlines()


def find_site_settings(
    ucx: Ucx, environment: Mapping[str, str], assignments: Iterable[Assignment]
) -> dict[str, Setting]:
    """Return, by name, the settings that the site or the user has made for a command.

    The command's own assignments count as the last word on the environment, which overrides
    ucx.conf files. The tuning that UCX itself ships is nobody's setting: it appears only as the
    value `underneath` a setting that overrides it.
    """
    settings = {setting.name: setting for setting in ucx.settings}
    assigned = [(assignment.name, assignment.value) for assignment in assignments]
    for name, value in [*environment.items(), *assigned]:
        if name and name.startswith("UCX_") and value is not None:
            weaker = settings.get(name) or Setting(name=name, value=value, source=ENVIRONMENT)
            underneath = weaker.value if weaker.from_file else weaker.underneath
            settings[name] = replace(
                weaker, value=value, source=ENVIRONMENT, underneath=underneath, shipped=False
            )
    return {name: setting for name, setting in settings.items() if not setting.shipped}


def find_place(setting: Setting, assignments: Sequence[Assignment]) -> str | None:
    """Return the line or the ucx.conf that makes a setting, or None if it is only inherited."""
    for assignment in reversed(assignments):
        if assignment.name == setting.name and assignment.value is not None:
            return assignment.place
    return setting.source if setting.from_file else None
