"""The GPU and communication packages of the `python` on PATH, where that is not ucxdiag's own.

Jobs run with that Python, so ucxdiag would silently leave out whatever only it can import.
"""

import asyncio
import os
import shutil
import sys
from collections.abc import Mapping

from ucxdiag.axes.transports.nixl import NIXL_PACKAGES
from ucxdiag.process.children import Child, Output, wait_for_any

#: Each package that the matrix can test, with the modules of which any one shows that it is there.
_PACKAGES = {
    "NIXL": NIXL_PACKAGES,
    "UCXX": ("ucxx",),
    "ucx-py": ("ucp",),
    "PyTorch": ("torch",),
    "CuPy": ("cupy",),
    "cuda-python": ("cuda.bindings",),
    "RMM": ("rmm",),
    "JAX": ("jax",),
    "Numba": ("numba",),
}
#: This runs on any Python 3. A mere directory with a module's name has no origin.
_LIST_MODULES = """
import sys
sys.path[:] = filter(None, sys.path)
from importlib.util import find_spec
for name in sys.argv[1:]:
    try:
        if find_spec(name).origin:
            print("found:" + name)
    except Exception:
        pass
"""


async def find_hidden_packages(
    environment: Mapping[str, str], timeout: float
) -> dict[str, list[str]]:
    """Return, by the path of a Python on PATH, the packages that it has and ucxdiag's lacks."""
    on_path = (shutil.which(name, path=environment.get("PATH")) for name in ("python", "python3"))
    # Two environments may link to one interpreter, so it is the folder that tells them apart.
    by_folder = {os.path.dirname(path): path for path in filter(None, on_path)}
    by_folder.pop(os.path.dirname(sys.executable), None)
    if not by_folder:
        return {}
    pythons = list(by_folder.values())
    own, *theirs = await asyncio.gather(
        *(_list_packages(python, environment, timeout) for python in [sys.executable, *pythons])
    )
    return {
        python: hidden
        for python, packages in zip(pythons, theirs, strict=True)
        if (hidden := [name for name in packages if name not in own])
    }


async def _list_packages(python: str, environment: Mapping[str, str], timeout: float) -> list[str]:
    modules = [module for names in _PACKAGES.values() for module in names]
    output = Output(head=0, tail=16384)
    try:
        command = [python, "-c", _LIST_MODULES, *modules]
        child = Child(command, environment, on_output=output.add, attached=True)
    except OSError:
        return []  # A Python that cannot start runs no job either.
    try:
        await wait_for_any(child.output.ended, seconds=timeout)
    finally:
        child.kill()
        await child.wait(1)
    lines = output.tail.decode(errors="replace").splitlines()
    return [
        package
        for package, names in _PACKAGES.items()
        if any(f"found:{name}" in lines for name in names)
    ]
