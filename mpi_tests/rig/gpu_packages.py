"""CuPy, cuda-python and UCXX, in builds that work on the GPU or on the emulator."""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from . import checkout, cuda, pypi
from .cache import cached, digest, require, run

#: The last CuPy that links to libcudart. Later ones hold NVIDIA's own runtime, which speaks to
#: the driver through private tables. It has no wheel for Python 3.13.
_CUPY = "cupy-cuda12x==12.3.0"
_CUDA_PYTHON = "cuda-bindings==13.*"
_UCXX = "ucxx-cu13==0.52.*"

_KERNEL_LIBRARIES = (
    "libcublas.so.12",
    "libcufft.so.11",
    "libcurand.so.10",
    "libcusolver.so.11",
    "libcusparse.so.12",
    "libnvrtc.so.12",
)


class GpuPackages(NamedTuple):
    """The folders that a stack adds to Python's search path and to the loader's."""

    packages: list[Path]
    libraries: list[Path]


def _cuda_symbols(option: str, files: list[Path]) -> dict[str, str]:
    """Return the symbol version of each CUDA function that `nm` lists with this option."""
    command = [require("nm", "to read CuPy's imports"), "--dynamic", option, *map(str, files)]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return dict(re.findall(r" [TU] (_*(?:cu|nvrtc)\w+)@*(\S*)$", listing, re.MULTILINE))


def _kernel_libraries(cupy: Path, emulator: Path) -> Path:
    """Return a folder of stub libraries, which let CuPy load without gigabytes of kernels.

    They define every CUDA function that CuPy imports and the emulator lacks, as failing with
    "not supported".
    """

    def build(folder: Path) -> None:
        folder.mkdir()
        imported = _cuda_symbols("--undefined-only", list(cupy.glob("cupy*/**/*.so")))
        emulated = _cuda_symbols("--defined-only", list(emulator.glob("*.so")))
        absent = sorted(imported.keys() - emulated.keys())
        source, versions = folder / "absent.c", folder / "absent.map"
        source.write_text("".join(f"int {name}(void) {{ return 801; }}\n" for name in absent))
        # The loader wants each library's symbol version to exist; unversioned symbols then do.
        versions.write_text("".join(f"{soname} {{}};\n" for soname in _KERNEL_LIBRARIES))
        options = ("-shared", "-fPIC", f"-Wl,--version-script={versions}")
        run("compile CuPy's libraries", "cc", *options, source, "-o", folder / "libabsent.so")
        for soname in _KERNEL_LIBRARIES:
            (folder / soname).symlink_to("libabsent.so")

    return cached(f"emulator/{digest(str(cupy), str(emulator))}", build)


def has_cupy() -> bool:
    """Whether the stacks have CuPy."""
    return cuda.has_gpu() or sys.version_info < (3, 13)


def gpu_packages(*, ucxx: bool) -> GpuPackages:
    """Install the GPU packages that work on this machine, and return their folders."""
    if cuda.has_gpu():
        return GpuPackages([checkout.extra_packages("cuda12")], [])
    packages = [pypi.packages("cuda-python", _CUDA_PYTHON, *([_UCXX] if ucxx else []))]
    if not has_cupy():
        return GpuPackages(packages, [])
    # CuPy's folder goes first, because it needs an older NumPy than the others bring.
    cupy = pypi.packages("cupy", _CUPY)
    return GpuPackages([cupy, *packages], [_kernel_libraries(cupy, cuda.emulator())])
