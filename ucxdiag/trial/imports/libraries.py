"""The shared libraries that an interpreter loaded, and those that it loaded twice.

They come from the dynamic loader's own trace. Unlike /proc/PID/maps, that also covers an import
which the process did not survive.
"""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable

from ucxdiag.model.trial import DuplicateLibrary, LibraryCopy

_LOADED = re.compile(r"calling init: (.+)")
_UNLOADED = re.compile(r"file=(.+) \[\d+\];  destroying link map")
#: A wheel renames what it bundles, as in `libucp-1a2b3c4d.so.0.0.0`, sometimes twice over.
_FILE_NAME = re.compile(
    r"(?P<name>lib[^.]+?)(-[0-9a-f]{6,16})*(\.[0-9a-f]{8})?\.so(\.(?P<version>[0-9][\w.]*))?"
)
_UCX = re.compile(r"libuc[mpst](_.*)?")
_GPU_OR_MPI = re.compile(r"lib(cu(?!r(l|ses)|ps)|nv|nccl|rmm|raft|kvikio|ucxx|ucc|mpi|pmix|gdr).*")


def loaded_paths(trace: str) -> list[str]:
    """The libraries still loaded at the end of some LD_DEBUG=files output, in order."""
    paths: dict[str, None] = {}
    for line in trace.splitlines():
        if loaded := _LOADED.search(line):
            paths[loaded[1]] = None
        elif unloaded := _UNLOADED.search(line):
            paths.pop(unloaded[1], None)
    return list(paths)


def library_name(path: str) -> str | None:
    """`libucp` for any build of libucp; None for a file that is not named as a library is."""
    match = _FILE_NAME.fullmatch(os.path.basename(path))
    return match["name"] if match else None


def describe_copy(path: str, module: str | None) -> LibraryCopy:
    real = os.path.realpath(path)
    match = _FILE_NAME.fullmatch(os.path.basename(real))
    if not match:
        return LibraryCopy(path=path, version="", module=module)
    return LibraryCopy(path=real, version=match["version"] or "", module=module)


def is_ucx(name: str | None) -> bool:
    return bool(name and _UCX.fullmatch(name))


def is_gpu_or_mpi(name: str) -> bool:
    return bool(_GPU_OR_MPI.fullmatch(name))


def duplicates(copies: Iterable[LibraryCopy]) -> list[DuplicateLibrary]:
    """Libraries of which one process had several builds. Identical files are one build."""
    builds: dict[str, list[LibraryCopy]] = defaultdict(list)
    for copy in copies:
        name = library_name(copy.path)
        if name and not any(_identical(copy.path, other.path) for other in builds[name]):
            builds[name].append(copy)
    return [
        DuplicateLibrary(name=name, copies=found)
        for name, found in sorted(builds.items())
        if len(found) > 1
    ]


def _identical(one: str, other: str) -> bool:
    try:
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False
