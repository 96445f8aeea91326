"""Shared libraries: those that are built with the package, and those that a process has mapped."""

import ctypes
import os
import re
from functools import lru_cache

from ucxdiag.errors import Unavailable, UserError


def library_path(name: str) -> str:
    path = os.path.join(os.path.dirname(__file__), f"lib{name}.abi3.so")
    if not os.path.exists(path):
        raise Unavailable(f"{path} was not built; install ucxdiag with pip")
    return path


def preloading(name: str, current: str | None) -> str:
    """A value for LD_PRELOAD, with one of these libraries first."""
    path = library_path(name)
    if re.search(r"[\s:$]", path):
        raise UserError(
            f"LD_PRELOAD cannot hold {path!r}; install ucxdiag in a path with no space, colon or $"
        )
    others = [one for one in re.split(r"[\s:]", current or "") if one not in ("", path)]
    return ":".join([path, *others])


@lru_cache
def native_library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(library_path(name))


def preload(name: str) -> None:
    """Map a library before UCX starts, as a linked program has it, and bind its imports lazily.

    UCX remembers import tables by load address, so it can overlook a library that is opened later
    where an unloaded one used to be. The verdict would then hang on the memory layout.
    """
    ctypes.CDLL(None).dlopen(os.fsencode(library_path(name)), os.RTLD_LAZY)


def prepare_mpi4py() -> None:
    """Let it use the library in MPI4PY_LIBMPI, even if its wheel knows that by another name."""
    path = os.environ.get("MPI4PY_LIBMPI", "")
    if re.fullmatch(
        r"libmpich\.so[.\d]*|libmpi\.so\.0[.\d]*", os.path.basename(os.path.realpath(path))
    ):
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        preload("alias_mpich")


def mapped_files() -> list[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = (line[line.index("/") :].rstrip("\n") for line in maps if "/" in line)
        return [path for path in dict.fromkeys(paths) if not path.endswith(" (deleted)")]


def mapped_libraries(name: str) -> list[str]:
    """Each copy of lib<name>.so, also where a wheel has renamed it. `name` is a pattern."""
    library = re.compile(rf"/lib{name}(-[0-9a-f]+)?\.so[.\d]*$")
    return [path for path in mapped_files() if library.search(path)]
