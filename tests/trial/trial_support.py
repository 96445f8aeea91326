"""Running `try` and `imports` as a user does, and building real extension modules for them."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

SOURCES = Path(__file__).with_name("modules")
UCXDIAG = [sys.executable, "-m", "ucxdiag"]


def environment(**changes):
    return {k: v for k, v in os.environ.items() if not k.startswith("UCX_")} | changes


def ucxdiag(*arguments, cwd, env=None, **options):
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        [*UCXDIAG, *map(str, arguments)],
        cwd=cwd,
        env=environment(**env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


def ucxdiag_json(command, *arguments, **options):
    """The JSON that a command prints, with its exit status and the ids of its findings."""
    done = ucxdiag(command, "--format", "json", *arguments, **options)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    return result | {"exit": done.returncode, "ids": [one["id"] for one in result["findings"]]}


def build_library(path, version=0):
    path.parent.mkdir(exist_ok=True)
    flags = [f"-Wl,-soname,{path.name}", f"-Wl,--defsym,version={version}"]
    _compile(path, SOURCES / "runtime.c", *flags)
    return path


def build_module(directory, name, *libraries, behaviour=None):
    flags = [f"-DNAME={name}", f"-DBEHAVIOUR={behaviour or name}", "-Wl,--no-as-needed"]
    flags += [f"-I{sysconfig.get_path('include')}"]
    flags += [f"-Wl,-rpath,{library.parent}" for library in libraries]
    _compile(directory / f"{name}.so", SOURCES / "modules.c", *flags, *libraries)


def _compile(output, *arguments):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", output, *arguments], check=True)
