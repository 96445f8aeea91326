"""The releases of UCX, MPI and NIXL that a log shows, in a banner, a message or a path."""

import re
from collections.abc import Iterator

from ucxdiag.model.releases import Release, parse_release

_NUMBER = r"v?(\d{1,2}(?:\.\d{1,2}){1,2})(?!\.?\d)"
#: What stands between a name and its number in a path, a module, a package or a banner.
_JOINT = r"(?:[-/@]|==?| version(?: is |:? )| (?=v|\d+\.\d+\.\d))"
_FORMS = {
    software: re.compile(f"(?:{before}){_NUMBER}", re.IGNORECASE)
    for software, before in {
        "UCX": rf"(?<![a-z0-9])(?:lib)?ucx(?:-cuda|-cu\d+)?{_JOINT}"
        r"|^# (?:uct |library )?version[=:] ?|ucx info version "
        r"|version is incompatible.{0,60}actual:? ",
        "Open MPI": rf"\b(?:open[ -]?mpi:?|ompi){_JOINT}|\(open (?:mpi|rte)\) ",
        "MPICH": rf"(?<![\w-])mpich{_JOINT}",
        "NIXL": rf"\bnixl(?:[-_]cu\d+)?{_JOINT}",
    }.items()
}
_PREFILTER = re.compile(r"(?i)ucx|mpi|nixl|version|open rte")
#: Such a line names a release that the job should have, and not the one that it has.
_WISH = re.compile(r"(?i)\b(?:upgrade|or (?:later|newer|higher)|at least|requires|fixed in)\b")


def parse_versions(text: str) -> Iterator[tuple[str, Release]]:
    """Yield the name and the release of each piece of software whose version the line shows."""
    if _PREFILTER.search(text) and not _WISH.search(text):
        for software, form in _FORMS.items():
            for number in form.findall(text):
                yield software, parse_release(number)
