"""CUDA's libraries: the real runtime where there is a GPU, or else the emulator."""

import os
import platform
from pathlib import Path

from . import conda, pypi
from .cache import cached, digest, require, run
from .errors import MissingPrerequisite

_SOURCES = Path(__file__).with_name("emulator")

#: By major version: the runtime's soname, and what cudaRuntimeGetVersion says.
_RUNTIMES = {
    9: ("libcudart.so.9.2", 9020),
    11: ("libcudart.so.11.0", 11080),
    12: ("libcudart.so.12", 12090),
    13: ("libcudart.so.13", 13000),
}


def has_gpu() -> bool:
    """Whether this machine has an NVIDIA GPU, so that the emulator is not needed."""
    return any(Path("/dev").glob("nvidia[0-9]*"))


def _real_runtime(major: int) -> Path:
    """Return the folder of NVIDIA's libcudart of this major version."""
    if major == 9:
        return cached("cuda/9.2", lambda folder: conda.install(folder, "cudatoolkit=9.2")) / "lib"
    if major == 13:
        return pypi.packages("cudart", "nvidia-cuda-runtime==13.0.*") / "nvidia/cu13/lib"
    return pypi.packages("cudart", f"nvidia-cuda-runtime-cu{major}") / "nvidia/cuda_runtime/lib"


def _compile(part: str, library: Path, *options: str) -> None:
    run(
        f"compile {library.name}",
        require("cc", "to build the emulated CUDA driver"),
        *("-shared", "-fPIC", "-O1", "-g", "-D_GNU_SOURCE", "-fvisibility=hidden", "-pthread"),
        *("-Wall", "-Werror", "-Wl,-Bsymbolic", f"-Wl,-soname,{library.name}", *options),
        *sorted((_SOURCES / part).glob("*.c")),
        *("-ldl", "-o", library),
    )


def emulator() -> Path:
    """Return the folder of the emulated libcuda, libcudart and libnvidia-ml."""

    def build(folder: Path) -> None:
        if platform.machine() != "x86_64":
            raise MissingPrerequisite("there is no GPU, and the emulated one needs x86-64")
        folder.mkdir()
        # The driver has threads of its own, so it must stay loaded.
        _compile("driver", folder / "libcuda.so.1", "-Wl,-z,nodelete")
        _compile("nvml", folder / "libnvidia-ml.so.1")
        for soname, version in _RUNTIMES.values():
            # NVIDIA's runtime versions every symbol with its soname.
            script = folder / f"{soname}.map"
            script.write_text(f"{soname} {{ global: *; }};\n")
            options = (f"-DRUNTIME_VERSION={version}", f"-Wl,--version-script={script}")
            _compile("runtime", folder / soname, *options)
            script.unlink()
        for soname in ("libcuda.so.1", "libcudart.so.13", "libnvidia-ml.so.1"):
            os.symlink(soname, folder / soname.rpartition(".")[0])

    return cached(f"emulator/{digest(*sorted(_SOURCES.rglob('*.[ch]')))}", build)


def libraries(major: int) -> Path:
    """Return the folder of CUDA's libraries, for a UCX that needs this major version."""
    return _real_runtime(major) if has_gpu() else emulator()
