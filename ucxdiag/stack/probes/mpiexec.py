"""Finding the launcher that belongs to an MPI library. Another MPI's would start lone ranks."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

#: Several MPIs can share these, and a plain `mpiexec` there is whichever was chosen last.
_SHARED_PREFIXES = (Path("/"), Path("/usr"), Path("/usr/local"))


def find_mpiexec(libmpi: str, *, open_mpi: bool, major: int) -> str | None:
    own_name = "mpiexec.openmpi" if open_mpi else "mpiexec.hydra"
    banner = rf"\((Open MPI|OpenRTE)\) {major}\." if open_mpi else r"HYDRA|Intel\(R\) MPI"
    for prefix in _prefixes(libmpi):
        if found := shutil.which(own_name, path=prefix / "bin"):
            return found
        found = shutil.which("mpiexec", path=prefix / "bin")
        if found and (prefix not in _SHARED_PREFIXES or _announces(found, banner)):
            return found
    for directory in dict.fromkeys(os.get_exec_path()):
        for name in (own_name, "mpiexec"):
            found = shutil.which(name, path=directory)
            if found and _announces(found, banner):
                return os.path.abspath(found)
    return None


def _prefixes(libmpi: str) -> Iterator[Path]:
    """The parent of each lib directory above the library, nearest first."""
    for path in (os.path.realpath(libmpi), os.path.abspath(libmpi)):
        yield from (
            above.parent for above in Path(path).parents[:4] if above.name in ("lib", "lib64")
        )


def _announces(mpiexec: str, banner: str) -> bool:
    import subprocess

    try:
        result = subprocess.run([mpiexec, "--version"], capture_output=True, timeout=5, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return re.search(banner, os.fsdecode(result.stdout + result.stderr)) is not None
