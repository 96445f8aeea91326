"""The shared libraries that an interpreter loaded, and which of them it loaded in two builds.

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


def read_libraries(
    trace: bytes, trace_sizes: list[int], modules: tuple[str, ...]
) -> list[LibraryCopy]:
    """Return the libraries in some LD_DEBUG=files output, each with the module that loaded it.

    `trace_sizes` has the output's length before the first import, and after each one that began.
    """
    loaded_by: dict[str, str | None] = {}
    for module, size in zip((None, *modules), trace_sizes, strict=False):
        paths = _find_loaded_paths(os.fsdecode(trace[:size]))
        loaded_by = {path: loaded_by.get(path, module) for path in paths}
    return [_identify_copy(path, module) for path, module in loaded_by.items()]


def _find_loaded_paths(trace: str) -> list[str]:
    """Return the libraries that are still loaded at the end of a trace, in order."""
    paths: dict[str, None] = {}
    for line in trace.splitlines():
        if loaded := _LOADED.search(line):
            paths[loaded[1]] = None
        elif unloaded := _UNLOADED.search(line):
            paths.pop(unloaded[1], None)
    return list(paths)


def _identify_copy(path: str, module: str | None) -> LibraryCopy:
    real_path = os.path.realpath(path)
    if match := _FILE_NAME.fullmatch(os.path.basename(real_path)):
        return LibraryCopy(path=real_path, version=match["version"] or "", module=module)
    return LibraryCopy(path=path, version="", module=module)


def parse_library_name(path: str) -> str | None:
    """Return `libucp` for any build of libucp, and None for a file not named as a library is."""
    match = _FILE_NAME.fullmatch(os.path.basename(path))
    return match["name"] if match else None


def is_ucx(name: str | None) -> bool:
    """Whether a library of this name is part of UCX."""
    return bool(name and _UCX.fullmatch(name))


def is_gpu_or_mpi(name: str) -> bool:
    """Whether a library of this name belongs to CUDA, RAPIDS, MPI or the layers around them."""
    return bool(_GPU_OR_MPI.fullmatch(name))


def find_duplicates(copies: Iterable[LibraryCopy]) -> list[DuplicateLibrary]:
    """Return the libraries that one process had in several builds. Identical files are one."""
    builds: dict[str, list[LibraryCopy]] = defaultdict(list)
    for copy in copies:
        name = parse_library_name(copy.path)
        if name and not any(_are_identical(copy.path, other.path) for other in builds[name]):
            builds[name].append(copy)
    return [
        DuplicateLibrary(name=name, copies=found)
        for name, found in sorted(builds.items())
        if len(found) > 1
    ]


def _are_identical(path: str, other_path: str) -> bool:
    try:
        return filecmp.cmp(path, other_path, shallow=False)
    except OSError:
        return False
