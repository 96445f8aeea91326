"""Packages from conda-forge."""

from pathlib import Path

from .cache import require, run


def _micromamba(what: str, *arguments: str | Path) -> None:
    program = require("micromamba", "for conda-forge stacks (the stack 'pip' does without)")
    # The override lets CUDA builds install on a machine with no driver.
    run(what, program, *arguments, "--yes", "--quiet", CONDA_OVERRIDE_CUDA="13.0")


def install(prefix: Path, *packages: str, dependencies: bool = False) -> None:
    """Create a prefix with these packages, by default without what they depend on."""
    # By default the files are links into the user's package cache, shared with all their
    # environments, and the rig changes some of them.
    options = [
        "--always-copy",
        "--no-always-softlink",
        "--channel",
        "conda-forge",
        "--override-channels",
    ]
    if not dependencies:
        options.append("--no-deps")
    what = f"install {' '.join(packages)} from conda-forge"
    _micromamba(what, "create", "--prefix", prefix, *options, *packages)


def remove(prefix: Path, *packages: str) -> None:
    """Remove packages, and leave what depends on them."""
    _micromamba(f"remove {' '.join(packages)}", "remove", "--prefix", prefix, "--force", *packages)
