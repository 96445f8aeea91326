"""Programs that others wrote, fetched when a test first needs them."""

from pathlib import Path
from typing import NamedTuple

from . import checkout, debian, mpi, names
from .cache import cached, run


class Application(NamedTuple):
    """A program, and the variables that it needs beside those of a stack."""

    program: Path
    variables: dict[str, str]


def mpi4py_tests(release: str) -> Path:
    """Return the folder of the tests in the source distribution of this release of mpi4py."""

    def build(folder: Path) -> None:
        pip = [checkout.environment() / "bin/python", "-m", "pip"]
        options = ["--no-deps", "--no-binary=mpi4py", "--no-build-isolation", f"--dest={folder}"]
        run("download mpi4py's source", *pip, "download", *options, f"mpi4py=={release}")
        (archive,) = folder.glob("*.tar.gz")
        run("unpack mpi4py's tests", "tar", "-xf", archive, "-C", folder, f"mpi4py-{release}/test")
        archive.unlink()

    return cached(f"pypi/mpi4py-source-{release}", build) / f"mpi4py-{release}/test"


def lammps(stack_name: str) -> Application:
    """Return Debian's LAMMPS, set to use the libraries of a stack that has Open MPI."""

    def build(root: Path) -> None:
        debian.unpack(root, "lammps", "liblammps0")
        # Debian's own Open MPI and UCX must not stand in for the stack's.
        for pattern in ("libmpi*", "libopen-*", "libmca_*", "libuc[mpst].*"):
            for library in root.glob(f"usr/lib/*/{pattern}"):
                library.unlink()

    root = cached("debian/lammps", build)
    libraries = [mpi.prefix(names.recipe(stack_name)) / "lib", *root.glob("usr/lib/*-linux-gnu")]
    return Application(root / "usr/bin/lmp", {"LD_LIBRARY_PATH": ":".join(map(str, libraries))})
