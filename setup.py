"""Builds the C libraries, which are loaded by path; pyproject.toml holds everything else."""

from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("ucxdiag/native")
SONAMES = {"alias_mpich": ["-Wl,-soname,libmpi.so.12"]}
#: A file at the top is a library. These have more sources, or others.
FOLDERS = {
    "tap": ["linking"],
    "guard": ["linking", "guard"],
    "watch": ["linking", "guard", "watch"],
}


def library(name: str) -> Extension:
    sources = [*NATIVE.glob(f"{name}.c")]
    sources += [path for one in FOLDERS.get(name, []) for path in (NATIVE / one).glob("*.c")]
    return Extension(
        f"ucxdiag.native.lib{name}",
        sorted(map(str, sources)),
        depends=sorted(map(str, NATIVE.rglob("*.h"))),
        define_macros=[("_GNU_SOURCE", None)],
        libraries=["dl"],
        # Hardened toolchains bind at load, when CUDA is not there yet.
        extra_compile_args=["-fplt"],
        extra_link_args=["-Wl,-z,lazy", *SONAMES.get(name, [])],
        py_limited_api=True,
    )


# CUDA's symbols stay undefined and bind when a worker loads the library, so no toolkit is needed.
setup(
    ext_modules=list(map(library, sorted({*FOLDERS, *(one.stem for one in NATIVE.glob("*.c"))}))),
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
