"""Debian's packages, unpacked where no other program will find them."""

import re
import subprocess
from pathlib import Path

from .cache import require, run
from .errors import MissingPrerequisite


def unpack(root: Path, package: str, *without_dependencies: str) -> None:
    """Unpack a package and those of its dependencies that this machine lacks.

    The further packages are unpacked even if they are installed, and without their dependencies.
    """
    listed = subprocess.run([_apt(), "--simulate", "install", package], capture_output=True)
    if listed.returncode:
        raise MissingPrerequisite(f"apt does not know {package}; run apt-get update")
    archives = _download(root, [package], [])
    download = ["apt-get", "download", package, *without_dependencies]
    run(f"download {package}", "env", f"--chdir={archives}", *download)
    _extract(archives, root)


def unpack_alone(root: Path, *packages: str) -> None:
    """Unpack packages without their dependencies."""
    archives = root / "archives"
    archives.mkdir(parents=True)
    download = [_apt(), "download", *packages]
    run(f"download {' '.join(packages)}", "env", f"--chdir={archives}", *download)
    _extract(archives, root)


def find_kernel_package() -> str:
    """Return the name of the package that has Debian's current kernel for x86-64."""
    command = [require("apt-cache", "to find Debian's kernel"), "depends", "linux-image-amd64"]
    listed = subprocess.run(command, capture_output=True, text=True).stdout
    if not (found := re.search(r"linux-image-\d\S+", listed)):
        raise MissingPrerequisite("apt does not know linux-image-amd64; run apt-get update")
    return found[0]


def unpack_foreign(root: Path, architecture: str, *packages: str) -> None:
    """Unpack packages for another processor, with all their dependencies.

    The machine's own package lists are left as they are.
    """
    (root / "lists/partial").mkdir(parents=True)
    settings = [
        f"APT::Architecture={architecture}",
        f"APT::Architectures={architecture}",
        f"Dir::State::lists={root}/lists",
        "Dir::State::status=/dev/null",
        "Dir::Cache::pkgcache=",
        "Dir::Cache::srcpkgcache=",
    ]
    options = [word for setting in settings for word in ("-o", setting)]
    run(f"list the packages for {architecture}", _apt(), "update", *options)
    _extract(_download(root, list(packages), options), root)


def _apt() -> str:
    require("dpkg", "to unpack Debian's packages")
    return require("apt-get", "to fetch Debian's packages")


def _download(root: Path, packages: list[str], options: list[str]) -> Path:
    archives = root / "archives"
    (archives / "partial").mkdir(parents=True)
    options = [*options, "-o", f"Dir::Cache::archives={archives}", "-o", "Debug::NoLocking=1"]
    only = ["--yes", "--download-only", "--no-install-recommends"]
    run(f"download {' '.join(packages)}", _apt(), "install", *options, *only, *packages)
    return archives


def _extract(archives: Path, root: Path) -> None:
    for archive in archives.glob("*.deb"):
        run(f"unpack {archive.name}", "dpkg", "-x", archive, root)
        archive.unlink()
