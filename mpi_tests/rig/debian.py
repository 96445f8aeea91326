"""Debian's packages, unpacked where no other program will find them."""

from pathlib import Path

from .cache import require, run


def unpack(root: Path, package: str, *without_dependencies: str) -> None:
    """A package with whatever it needs and this machine lacks, and some more by themselves."""
    apt, archives = require("apt-get", "to fetch Debian's packages"), root / "archives"
    (archives / "partial").mkdir(parents=True)
    options = ["-o", f"Dir::Cache::archives={archives}", "-o", "Debug::NoLocking=1", "--yes"]
    only = ["--download-only", "--no-install-recommends"]
    run(f"download {package}", apt, "install", *options, *only, package)
    download = [apt, "download", package, *without_dependencies]
    run(f"download {package}", "env", f"--chdir={archives}", *download)
    for archive in archives.glob("*.deb"):
        run(f"unpack {archive.name}", "dpkg", "-x", archive, root)
        archive.unlink()
