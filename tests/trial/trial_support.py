"""Building real extension modules for the tests of `imports`."""

import subprocess
import sysconfig
from pathlib import Path

from support import skip_outside_ci

SOURCES = Path(__file__).with_name("modules")


def build_library(path, version=0):
    path.parent.mkdir(exist_ok=True)
    flags = [f"-Wl,-soname,{path.name}", f"-Wl,--defsym,version={version}"]
    _compile(path, SOURCES / "runtime.c", *flags)
    return path


def build_module(directory, name, *libraries, behaviour=None):
    headers = sysconfig.get_path("include")
    if not Path(headers, "Python.h").exists():
        skip_outside_ci("Python.h is missing: install Debian's python3-dev")
    flags = [f"-DNAME={name}", f"-DBEHAVIOUR={behaviour or name}", "-Wl,--no-as-needed"]
    flags += [f"-I{headers}"]
    flags += [f"-Wl,-rpath,{library.parent}" for library in libraries]
    _compile(directory / f"{name}.so", SOURCES / "modules.c", *flags, *libraries)


def _compile(output, *arguments):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", output, *arguments], check=True)
