"""Put a stack together from its parts, as the environment that a command runs in."""

import os
from collections.abc import Mapping
from pathlib import Path

from . import checkout, cuda, mpi, names, ucx
from .errors import RigError

#: Names a UCX prefix to use in place of the stack's, such as a copy with a module removed.
UCX_OVERRIDE = "UCXDIAG_RIG_UCX"


def ucx_prefix(name: str) -> Path:
    return ucx.conda_ucx(names.parse(name).ucx)


def _prepend(folders: list[Path], path: str | None) -> str:
    return os.pathsep.join([*map(str, folders), *filter(None, [path])])


def environment(name: str, caller: Mapping[str, str]) -> dict[str, str]:
    """The stack's search paths before the caller's, and its settings unless the caller has any."""
    stack = names.parse(name)
    override = caller.get(UCX_OVERRIDE)
    if override and not Path(override, "lib/libucp.so.0").exists():
        raise RigError(f"{UCX_OVERRIDE} is {override!r}, which has no lib/libucp.so.0")
    ucx_folder = Path(override).resolve() if override else ucx_prefix(name)
    mpi_folder = mpi.conda_mpi(stack.mpi)
    major = names.UCX_BUILDS[stack.ucx].cuda
    cuda_folder = cuda.real_runtime(major) if cuda.has_gpu() else cuda.emulator()
    python = checkout.environment()

    paths = {
        "PATH": [python / "bin", mpi_folder / "bin", ucx_folder / "bin"],
        "LD_LIBRARY_PATH": [ucx_folder / "lib", cuda_folder],
        "LIBRARY_PATH": [cuda_folder],
    }
    variables = {
        **mpi.site_settings(stack.mpi, mpi_folder),
        **ucx.loopback_only(stack.ucx),
        **caller,
        **{key: _prepend(folders, caller.get(key)) for key, folders in paths.items()},
        "VIRTUAL_ENV": str(python),
    }
    # Every cell starts a Python, which would otherwise compile the package again.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    return variables
