"""Build the C libraries, which are loaded by path. pyproject.toml holds everything else."""

import runpy
from collections.abc import Iterator
from pathlib import Path

from setuptools import Extension, setup

NATIVE = Path("ucxdiag/native")
RELEASES = Path("ucxdiag/model/releases.py")
#: The facts in RELEASES that the C asks about.
FACTS_FOR_C = [
    "KnownInternals",
    "GlobalMemtypeCache",
    "InvertedCacheTest",
    "CacheUpdateTakesInfo",
    "TransportOperations",
]
#: Each C file directly in NATIVE is a library. These libraries have the sources of folders too.
FOLDERS = {
    "tap": ["linking"],
    "guard": ["linking", "guard"],
    "self_check": ["linking", "self_check"],
    "watch": ["linking", "guard", "watch", "mpi", "races", "routes"],
}
#: libwatch is always preloaded, so it can use the fast form of thread-local storage.
COMPILE_FLAGS = {"watch": ["-ftls-model=initial-exec"]}
LINK_FLAGS = {
    "alias_mpich": ["-Wl,-soname,libmpi.so.12"],
    "self_check": ["-Wl,--entry=run_self_check"],
}


def define_release_macros() -> Iterator[tuple[str, str]]:
    """Yield the first and last release of each fact, for HOLDS_FOR in guard/libraries.c."""
    releases = runpy.run_path(str(RELEASES))
    for name in FACTS_FOR_C:
        fact = releases[name]
        # A number that a version leaves out stands for any, and 999 is the highest.
        for end, version, missing in (("SINCE", fact.since, 0), ("THROUGH", fact.through, 999)):
            major, minor, patch = (*releases["parse_release"](version), *[missing] * 3)[:3]
            yield f"{name}_{end}", f"RELEASE_NUMBER({major},{minor},{patch})"


def describe_library(name: str) -> Extension:
    """Return how to build lib<name>.abi3.so."""
    sources = [*NATIVE.glob(f"{name}.c")]
    sources += [path for folder in FOLDERS.get(name, []) for path in (NATIVE / folder).glob("*.c")]
    return Extension(
        f"ucxdiag.native.lib{name}",
        sorted(map(str, sources)),
        # Listing the headers here also puts them into the sdist.
        depends=sorted(map(str, [RELEASES, *NATIVE.rglob("*.h")])),
        define_macros=[("_GNU_SOURCE", None), *define_release_macros()],
        libraries=["dl"],
        # Only the tests add -Werror, so that a newer compiler's warning cannot break an install.
        extra_compile_args=["-Wall", "-fplt", *COMPILE_FLAGS.get(name, [])],
        # CUDA's symbols stay undefined until their first call, so that no toolkit is needed.
        # Without -fplt and `-z lazy`, a hardened toolchain would bind them at load.
        extra_link_args=["-Wl,-z,lazy", *LINK_FLAGS.get(name, [])],
        py_limited_api=True,
    )


names = sorted({*FOLDERS, *(source.stem for source in NATIVE.glob("*.c"))})
setup(
    ext_modules=[describe_library(name) for name in names],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
