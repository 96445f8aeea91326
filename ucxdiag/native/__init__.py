"""Shared libraries: those that are built with the package, and those that a process has mapped."""

import ctypes
import os
import re
from collections.abc import Iterable
from functools import lru_cache

from ucxdiag.errors import Unavailable, UserError


def library_path(name: str) -> str:
    """Return the path of one of our C libraries, such as "guard"."""
    path = os.path.join(os.path.dirname(__file__), f"lib{name}.abi3.so")
    if not os.path.exists(path):
        raise Unavailable(f"{path} was not built; install ucxdiag with pip")
    return path


def split_ld_preload(value: str | None) -> list[str]:
    """Return the libraries in a value of LD_PRELOAD. The loader splits it at spaces and colons."""
    return re.findall("[^ :]+", value or "")


def join_ld_preload(values: Iterable[str | None]) -> str:
    """Return one value for LD_PRELOAD from several, in order, with each library named once."""
    return ":".join(dict.fromkeys(path for value in values for path in split_ld_preload(value)))


def build_ld_preload(name: str, current: str | None = None) -> str:
    """Return a value for LD_PRELOAD that has one of our C libraries in front of `current`."""
    path = library_path(name)
    if re.search(r"[\s:$]", path):
        raise UserError(
            f"LD_PRELOAD cannot hold {path!r}; install ucxdiag in a path with no space, colon or $"
        )
    return join_ld_preload([path, current])


@lru_cache
def load_native_library(name: str) -> ctypes.CDLL:
    """Load one of our C libraries, and return it."""
    return ctypes.CDLL(library_path(name))


def preload(name: str) -> None:
    """Map a library before UCX starts, as a linked program has it, and bind its imports lazily.

    UCX remembers import tables by load address, so it can overlook a library that is opened later
    where an unloaded one used to be. The verdict would then depend on the memory layout.
    """
    ctypes.CDLL(None).dlopen(os.fsencode(library_path(name)), os.RTLD_LAZY)


def prepare_mpi4py() -> None:
    """Let mpi4py use the library in MPI4PY_LIBMPI, even if its wheel expects another soname."""
    path = os.environ.get("MPI4PY_LIBMPI", "")
    file_name = os.path.basename(os.path.realpath(path))
    if re.fullmatch(r"libmpich\.so[.\d]*|libmpi\.so\.0[.\d]*", file_name):
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        preload("alias_mpich")


def list_mapped_files() -> list[str]:
    """Return the path of each file that this process has mapped and that still exists."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = (line[line.index("/") :].rstrip("\n") for line in maps if "/" in line)
        return [path for path in dict.fromkeys(paths) if not path.endswith(" (deleted)")]


def find_mapped_libraries(name: str) -> list[str]:
    """Return each mapped copy of lib<name>.so, also if a wheel renamed it. `name` is a regex."""
    library = re.compile(rf"/lib{name}(-[0-9a-f]+)?\.so[.\d]*$")
    return [path for path in list_mapped_files() if library.search(path)]
