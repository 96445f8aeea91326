"""The settings that a command runs with: the site's, and those that it makes for itself."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ucxdiag.model.stack import Setting, Ucx
from ucxdiag.model.variables import SITE_VARIABLE, merge_settings, select_site_variables

_MAX_SCRIPT_BYTES = 256 << 10
_NAME = f"(?P<name>{SITE_VARIABLE})"
_VALUE = r"""["']?(?P<value>[^\s"';]*)"""
#: The ways to set or unset one of the site's variables in a command line or a script.
_FORMS = (
    # This one covers shells, -x, --export and Python's os.environ.
    re.compile(rf"""(?<![\w${{]){_NAME}(=|["']\]\s*=\s*)(?!=){_VALUE}"""),
    re.compile(rf"(-g?env|\bsetenv)\s+{_NAME}\s+{_VALUE}"),
    re.compile(rf"\bunset\s+{_NAME}"),
)
#: Open MPI's own way to set a parameter, which reaches the ranks as a variable.
_MCA_OPTION = re.compile(rf"(?<!\S)--?g?mca\s+(?P<name>\w+)\s+{_VALUE}")
#: Options with which a launcher, a container or `env` withholds the environment.
_CLEARS_ALL = re.compile(
    r"\s(-g?env(none|list)|--cleanenv|--containall|--export[= ](?!ALL))|\benv\s+-i\b"
)


class Assignment(NamedTuple):
    """A place where the user's command changes one of the site's variables."""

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
    for form in (*_FORMS, _MCA_OPTION):
        for match in form.finditer(text):
            value = match.groupdict().get("value")
            literal = value and not re.search(r"[$`(]", value)
            name = f"OMPI_MCA_{match['name']}" if form is _MCA_OPTION else match["name"]
            yield Assignment(name, value if literal else None, place, in_script)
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

    The command's own assignments count as the last word on the environment.
    """
    assigned = {name: value for name, value, *_ in assignments if name and value is not None}
    return merge_settings(ucx.settings, select_site_variables(environment) | assigned)


def find_place(setting: Setting, assignments: Sequence[Assignment]) -> str | None:
    """Return the line or the ucx.conf that makes a setting, or None if it is only inherited."""
    for assignment in reversed(assignments):
        if assignment.name == setting.name and assignment.value is not None:
            return assignment.place
    return setting.source if setting.from_file else None
