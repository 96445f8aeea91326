"""Compile the CUDA programs of this folder against the MPI whose `mpicc` is on PATH."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path


def build(program: Path, sources: Sequence[Path], options: Sequence[str] = ()) -> Path:
    """Compile the program, unless it was last compiled from the same text with the same options.

    As in CMake, CUDAARCHS names the GPU, such as 90. Without it, nvcc asks this machine's.
    """
    prefix = Path(shutil.which("mpicc") or "mpicc").parents[1]
    architecture = os.environ.get("CUDAARCHS", "native")
    flags = [
        *("-g", f"-arch={'sm_' * architecture.isdigit()}{architecture}", *options),
        *("-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", f"-I{prefix}/include"),
        *(f"-L{prefix}/lib", "-lmpi", f"-Xlinker=-rpath={prefix}/lib"),
    ]
    headers = sorted(sources[0].parent.glob("*.cuh"))
    texts = [path.read_text() for path in (*sources, *headers)]
    digest = hashlib.sha256(repr((flags, texts)).encode()).hexdigest()
    stamp = program.with_name(f"{program.name}.sha256")
    if not (program.exists() and stamp.exists() and stamp.read_text() == digest):
        program.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["nvcc", *sources, "-o", program, *flags], check=True)
        stamp.write_text(digest)
    return program
