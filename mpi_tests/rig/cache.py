"""Folders that are built once and shared by every caller, and the commands that build them."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from .errors import MissingPrerequisite, RigError

CHECKOUT = Path(__file__).resolve().parents[2]

#: Left out when building, so that a call from inside a stack builds the same as any other.
_STACK_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "LD_RUN_PATH", "LIBRARY_PATH", "PYTHONPATH")

#: A variable with this prefix gives builds their value of the variable that it names.
BUILD_PREFIX = "UCXDIAG_RIG_BUILD_"


def cache_root() -> Path:
    """Return the folder in which stacks are built."""
    return (
        Path(os.environ.get("UCXDIAG_RIG_CACHE") or "~/.cache/ucxdiag-rig").expanduser().resolve()
    )


def digest(*parts: str | Path) -> str:
    """Return a short name that stands for these strings and the contents of these files."""
    contents = (part.read_bytes() if isinstance(part, Path) else part.encode() for part in parts)
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:10]


def cached(name: str, build: Callable[[Path], object], state: Callable[[], str] = str) -> Path:
    """Return the cache's folder `name`, built by `build_once`."""
    return build_once(cache_root() / name, build, state)


def build_once(
    folder: Path, build: Callable[[Path], object], state: Callable[[], str] = str
) -> Path:
    """Return `folder`, calling `build` on it unless some process has done that already.

    The stamp is written last, so an interrupted build is thrown away and begun again.
    When `state` returns something new, `build` runs again on the folder as it is.
    """
    stamp = folder / ".built"

    def is_current() -> bool:
        try:
            return stamp.read_text() == f"built {state()}"
        except FileNotFoundError:
            return False

    if is_current():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_current():
            return folder
        if not stamp.exists():
            shutil.rmtree(folder, ignore_errors=True)
        stamp.unlink(missing_ok=True)
        print(f"rig: building {folder}", file=sys.stderr, flush=True)
        build(folder)
        stamp.write_text(f"built {state()}")
    return folder


def require(program: str, purpose: str) -> str:
    """Return the path of a program, or raise MissingPrerequisite, which skips a test."""
    path = shutil.which(program)
    if path is None:
        raise MissingPrerequisite(f"{program} was not found; it is needed {purpose}")
    return path


def require_compiler_support(feature: str, *options: str) -> None:
    """Raise MissingPrerequisite unless cc can build an empty program with these options."""
    with tempfile.TemporaryDirectory() as folder:
        command = [require("cc", f"to use {feature}"), *options, "-xc", "-", "-o", f"{folder}/a"]
        done = subprocess.run(command, input=b"int main(void) { return 0; }", capture_output=True)
    if done.returncode:
        raise MissingPrerequisite(f"cc cannot build with {feature}")


def build_environment() -> dict[str, str]:
    """Return the environment for a command that downloads or builds, even inside a test."""
    inherited = {name: value for name, value in os.environ.items() if name not in _STACK_VARIABLES}
    return inherited | {
        name.removeprefix(BUILD_PREFIX): value
        for name, value in inherited.items()
        if name.startswith(BUILD_PREFIX)
    }


def run(what: str, *command: str | Path, **variables: str) -> None:
    """Run a build step, and show its output only if it fails."""
    done = subprocess.run(
        command,
        env=build_environment() | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        print(*done.stdout.splitlines()[-40:], sep="\n", file=sys.stderr)
        raise RigError(f"could not {what}")
