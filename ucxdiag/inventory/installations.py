"""The MPI and UCX that a user's program would get here, and that the launcher belongs to.

mpi4py's own search suits neither: it prefers its virtual environment, and ignores PATH.
"""

import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ucxdiag.model.stack import Problem
from ucxdiag.process.ancestors import launcher_process

LIBUCP = "libucp.so.0"
#: Several MPIs can share these, and what is found there is no module that someone has loaded.
SHARED_PREFIXES = ("/", "/usr", "/usr/local")
_OPEN_MPI = ("libmpi.so.40",)
_MPICH = ("libmpi.so.12", "libmpich.so.12", "libmpi.so.0")
_ANY_MPI = (*_OPEN_MPI, *_MPICH, "libmpi.so")
_OPEN_MPI_PROGRAMS = ("opal_wrapper", "orterun", "orted", "prterun", "prted", "prte")
_LIBRARY_FOLDERS = ("lib", "lib64", "lib/release", "lib/*-linux-gnu")


class Installation(NamedTuple):
    #: What led to it, in words: "the mpicc on PATH".
    role: str
    program: str
    library: str | None
    prefix: str
    #: None where the program's name does not tell.
    open_mpi: bool | None

    @property
    def shared(self) -> bool:
        return self.prefix in SHARED_PREFIXES

    def lacks(self, library: str) -> bool:
        """One installation may have several builds, as Intel's has."""
        inside = not self.shared and library.startswith(f"{self.prefix}/")
        return bool(self.library and not (inside or os.path.samefile(self.library, library)))


def choose_libmpi() -> str | None:
    """A loaded module's, else the launcher's, else the library path's, else the system's."""
    found = [one for one in _mpi_installations() if one.library]
    for one in found:
        if one.library and not one.shared:
            # The library path goes before the RUNPATH that mpicc gives a program.
            return _first(_library_path(), [os.path.basename(one.library)]) or one.library
    return _first(_library_path(), _ANY_MPI) or (found[-1].library if found else None)


def mpi_is_about() -> bool:
    """Whether there is any sign of one: a library that is named or found, or a program."""
    return bool(os.environ.get("MPI4PY_LIBMPI") or _mpi_installations() or choose_libmpi())


def mpi_mismatches(loaded: str, *, open_mpi: bool) -> Iterator[Problem]:
    seen = set()
    for one in _mpi_installations():
        if one.shared and one.role != "the launcher":
            continue
        if (one.lacks(loaded) or one.open_mpi not in (None, open_mpi)) and one.library not in seen:
            seen.add(one.library)
            yield Problem(
                f"the MPI under test is {loaded}, but {one.role} ({one.program}) belongs to "
                f"{one.library or 'another MPI'}",
                "Load one MPI and start with its mpiexec. MPI4PY_LIBMPI, LD_LIBRARY_PATH or an "
                "mpi4py that was built for another MPI can each bring in the wrong one",
            )


def ucx_mismatches(loaded: str | None) -> Iterator[Problem]:
    """`loaded` is the libucp that MPI uses, or None for one that is built in."""
    module = _installation("the ucx_info on PATH", shutil.which("ucx_info"), [LIBUCP])
    expected = {"the library path": _first(_library_path(), [LIBUCP])}
    if module and not module.shared:
        expected[module.role] = module.library
    for role, path in expected.items():
        # By folder: a wheel has copies of one library where an installation has links.
        if path and not (loaded and os.path.samefile(*map(_folder, (path, loaded)))):
            yield Problem(
                f"MPI loads {loaded or 'the UCX that is built into it'}, but {role} stands for "
                f"{path}, which MPI's cells do not test",
                "Load the MPI that was built for that UCX, or unload that UCX. `readelf -d` shows "
                "whether MPI has an RPATH, which overrides any module",
            )
            return


def _folder(library: str) -> str:
    return os.path.dirname(os.path.realpath(library))


def _mpi_installations() -> list[Installation]:
    launcher = launcher_process()
    programs = {
        "the mpicc on PATH": shutil.which("mpicc"),
        "the mpiexec on PATH": shutil.which("mpiexec"),
        "the launcher": launcher.program if launcher else None,
    }
    found = (_installation(role, program) for role, program in programs.items())
    return list(filter(None, found))


def _installation(role: str, program: str | None, names: Iterable[str] = ()) -> Installation | None:
    if program is None:
        return None
    folder, name = os.path.split(os.path.realpath(program))
    prefix, open_mpi = os.path.dirname(folder), None
    if name in _OPEN_MPI_PROGRAMS:
        open_mpi, names = True, (*_OPEN_MPI, "libmpi.so")
    elif "hydra" in name or name.endswith(".mpich"):
        open_mpi, names = False, _MPICH
    folders = [
        path for one in _LIBRARY_FOLDERS for path in glob.glob(f"{glob.escape(prefix)}/{one}")
    ]
    library = _first(folders, names or _ANY_MPI)
    return Installation(role, program, library, prefix, open_mpi)


def _library_path() -> list[str]:
    return list(filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))


def _first(folders: Iterable[str], names: Iterable[str]) -> str | None:
    paths = (os.path.join(folder, name) for folder in folders for name in names)
    return next(filter(os.path.exists, paths), None)
