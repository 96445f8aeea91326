"""Put a stack together from its parts, as the environment that a command runs in."""

import os
from collections.abc import Mapping
from pathlib import Path

from . import checkout, cuda, guest, mpi, names, pypi, ucx
from .errors import RigError
from .gpu_packages import gpu_packages

#: Names a UCX prefix to use in place of the stack's, such as a copy with a module removed.
UCX_OVERRIDE = "UCXDIAG_RIG_UCX"
_EMPTY_TORCH = Path(__file__).parent / "empty_torch"


def _cuda_libraries(recipe: names.Recipe) -> Path:
    """A guest has no GPU, even where this machine has one."""
    return cuda.emulator() if recipe.in_guest else cuda.libraries(recipe.cuda)


def ucx_prefix(name: str) -> Path:
    """Install the named stack's UCX, and return its prefix."""
    recipe = names.recipe(name)
    return ucx.prefix(recipe, _cuda_libraries(recipe))


def nixl_wheel(name: str = "nixl") -> Path:
    """Install the named stack's NIXL wheel without PyTorch, and return its folder."""
    return pypi.packages("nixl", "--no-deps", names.recipe(name).ucx_package.spec)


def _nixl_packages(name: str) -> list[Path]:
    """Return NIXL's folder and, for a release that cannot be imported without one, a PyTorch's."""
    wheel = nixl_wheel(name)
    (api,) = wheel.glob("nixl*/_api.py")
    return [wheel, *([_EMPTY_TORCH] if "\nimport torch\n" in api.read_text() else [])]


def _prepend(folders: list[Path], path: str | None) -> str:
    return os.pathsep.join([*map(str, folders), *filter(None, [path])])


def environment(name: str, caller: Mapping[str, str]) -> dict[str, str]:
    """Build the named stack, and return the caller's environment with the stack added.

    The stack's search paths go before the caller's. For other variables, the caller's value wins.
    """
    recipe = names.recipe(name)
    override = caller.get(UCX_OVERRIDE)
    if override and not Path(override, "lib/libucp.so.0").exists():
        raise RigError(f"{UCX_OVERRIDE} is {override!r}, which has no lib/libucp.so.0")
    cuda_folder = _cuda_libraries(recipe)
    gpu = gpu_packages(ucxx=bool(recipe.mpi) and recipe != names.PIP)
    python = checkout.environment(*gpu.packages, *(_nixl_packages(name) if recipe.is_nixl else []))
    paths = {
        "PATH": [python / "bin"],
        "LD_LIBRARY_PATH": [cuda_folder, *gpu.libraries],
        "LIBRARY_PATH": [cuda_folder],
    }
    settings = {}
    if recipe.mpi:
        mpi_folder = mpi.prefix(recipe)
        paths["PATH"].append(mpi_folder / "bin")
        paths["LD_LIBRARY_PATH"] += mpi.library_path(recipe, mpi_folder)
        paths["LD_RUN_PATH"] = [mpi_folder / "lib"]
        settings = mpi.site_settings(recipe, mpi_folder)
    if recipe.is_nixl:
        settings = {"EMULATED_CUDA_SHARED": str(os.getpid())}
    else:
        ucx_folder = Path(override).resolve() if override else ucx.prefix(recipe, cuda_folder)
        paths["PATH"].append(ucx_folder / "bin")
        paths["LD_LIBRARY_PATH"].insert(0, ucx_folder / "lib")
    if recipe.in_guest:
        paths["LD_LIBRARY_PATH"].append(guest.verbs_libraries())
    variables = {
        **settings,
        **({} if recipe.in_guest else ucx.loopback_only(recipe.ucx)),
        "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": "true",
        **caller,
        **{key: _prepend(folders, caller.get(key)) for key, folders in paths.items()},
        "VIRTUAL_ENV": str(python),
    }
    # Every cell starts a Python, which would otherwise compile the package again.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    return variables
