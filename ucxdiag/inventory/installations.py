"""The MPI and UCX that a user's program would get here, and that the launcher belongs to.

mpi4py's own search finds neither: it prefers its virtual environment, and ignores PATH.
"""

import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ucxdiag.model.stack import Problem
from ucxdiag.process.ancestors import find_launcher_process

LIBUCP = "libucp.so.0"
#: Several MPIs can share these, and a library there does not come from a loaded module.
SHARED_PREFIXES = ("/", "/usr", "/usr/local")
_OPEN_MPI = ("libmpi.so.40",)
_MPICH = ("libmpi.so.12", "libmpich.so.12", "libmpi.so.0")
_ANY_MPI = (*_OPEN_MPI, *_MPICH, "libmpi.so")
_OPEN_MPI_PROGRAMS = ("opal_wrapper", "orterun", "orted", "prterun", "prted", "prte")
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/release", "lib/*-linux-gnu")


class Installation(NamedTuple):
    """The MPI or UCX that a program such as mpicc belongs to."""

    #: Which program led to it, in words for a message: "the mpicc on PATH".
    role: str
    program: str
    library: str | None
    prefix: str
    #: Whether it is Open MPI; None where the program's name does not tell.
    open_mpi: bool | None
    #: Whether the program is the launcher that started this process.
    is_launcher: bool

    @property
    def in_shared_prefix(self) -> bool:
        """Whether it is in a system directory, and so comes from no loaded module."""
        return self.prefix in SHARED_PREFIXES

    def lacks(self, library: str) -> bool:
        """Whether the library is known to belong to some other installation.

        Any library under the prefix belongs to this one, since Intel's has several builds.
        """
        inside = not self.in_shared_prefix and library.startswith(f"{self.prefix}/")
        return bool(self.library and not (inside or os.path.samefile(self.library, library)))


def choose_libmpi() -> str | None:
    """Return the libmpi that a user's program would load, or None if there is none.

    That is a loaded module's, else the launcher's, else the library path's, else the system's.
    """
    found = [installation for installation in _find_mpi_installations() if installation.library]
    for installation in found:
        if installation.library and not installation.in_shared_prefix:
            # The library path goes before the RUNPATH that mpicc gives a program.
            name = os.path.basename(installation.library)
            return _find_file(library_path(), [name]) or installation.library
    return _find_file(library_path(), _ANY_MPI) or (found[-1].library if found else None)


def mpi_is_present() -> bool:
    """Whether there is any sign of an MPI: a library that is named or found, or a program."""
    return bool(os.environ.get("MPI4PY_LIBMPI") or _find_mpi_installations() or choose_libmpi())


def mpi_mismatches(loaded: str, *, open_mpi: bool) -> Iterator[Problem]:
    """Yield a problem for each other MPI that the launcher or a program on PATH belongs to."""
    seen = set()
    for other in _find_mpi_installations():
        if other.in_shared_prefix and not other.is_launcher:
            continue
        other_vendor = other.open_mpi not in (None, open_mpi)
        if (other.lacks(loaded) or other_vendor) and other.library not in seen:
            seen.add(other.library)
            yield Problem(
                f"the MPI under test is {loaded}, but {other.role} ({other.program}) belongs to "
                f"{other.library or 'another MPI'}",
                "Load one MPI and start with its mpiexec. MPI4PY_LIBMPI, LD_LIBRARY_PATH or an "
                "mpi4py that was built for another MPI can each bring in the wrong one",
            )


def ucx_mismatches(loaded: str | None) -> Iterator[Problem]:
    """Yield a problem if the library path or `ucx_info` leads to another UCX than MPI's.

    `loaded` is the libucp that MPI uses, or None for one that is built in.
    """
    module = _find_installation("the ucx_info on PATH", shutil.which("ucx_info"), [LIBUCP])
    expected = {"the library path": _find_file(library_path(), [LIBUCP])}
    if module and not module.in_shared_prefix:
        expected[module.role] = module.library
    for role, path in expected.items():
        if path and not (loaded and in_same_folder(path, loaded)):
            yield Problem(
                f"MPI loads {loaded or 'the UCX that is built into it'}, but {role} leads to "
                f"{path}. A test through MPI says nothing about that UCX",
                "Load the MPI that was built for that UCX, or unload that UCX. `readelf -d` shows "
                "whether MPI has an RPATH, which overrides any module",
            )
            return


def in_same_folder(first: str, second: str) -> bool:
    """Whether two libraries are in one folder, and so belong to one installation.

    Comparing the files would not do: a wheel has copies where an installation has links.
    """
    return Path(first).resolve().parent.samefile(Path(second).resolve().parent)


def _find_mpi_installations() -> list[Installation]:
    launcher = find_launcher_process()
    found = [
        _find_installation("the mpicc on PATH", shutil.which("mpicc")),
        _find_installation("the mpiexec on PATH", shutil.which("mpiexec")),
        _find_installation(
            "the launcher", launcher.program if launcher else None, is_launcher=True
        ),
    ]
    return list(filter(None, found))


def _find_installation(
    role: str, program: str | None, names: Iterable[str] = (), *, is_launcher: bool = False
) -> Installation | None:
    """Return the installation around a program. `names` are its library's, if not MPI's."""
    if program is None:
        return None
    folder, name = os.path.split(os.path.realpath(program))
    prefix, open_mpi = os.path.dirname(folder), None
    if name in _OPEN_MPI_PROGRAMS:
        open_mpi, names = True, (*_OPEN_MPI, "libmpi.so")
    elif "hydra" in name or name.endswith(".mpich"):
        open_mpi, names = False, _MPICH
    folders = [
        path
        for pattern in _LIBRARY_FOLDERS
        for path in glob.glob(f"{glob.escape(prefix)}/{pattern}")
    ]
    library = _find_file(folders, names or _ANY_MPI)
    return Installation(role, program, library, prefix, open_mpi, is_launcher)


def library_path() -> list[str]:
    """Return the directories of LD_LIBRARY_PATH."""
    return list(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))


def _find_file(folders: Iterable[str], names: Iterable[str]) -> str | None:
    paths = (os.path.join(folder, name) for folder in folders for name in names)
    return next(filter(os.path.exists, paths), None)
