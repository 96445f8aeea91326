"""Builds the workers' C libraries, which ctypes loads; pyproject.toml holds everything else."""

from pathlib import Path

from setuptools import Extension, setup

SONAMES = {"alias_mpich": ["-Wl,-soname,libmpi.so.12"]}

# CUDA's symbols stay undefined and bind when a worker loads the library, so no toolkit is needed.
setup(
    ext_modules=[
        Extension(
            f"ucxdiag.native.lib{source.stem}",
            [str(source)],
            libraries=["dl"],
            # Hardened toolchains bind at load, when CUDA is not there yet.
            extra_compile_args=["-fplt"],
            extra_link_args=["-Wl,-z,lazy", *SONAMES.get(source.stem, [])],
            py_limited_api=True,
        )
        for source in sorted(Path("ucxdiag/native").glob("*.c"))
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
