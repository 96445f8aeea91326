"""Packages from PyPI, each set in a folder of its own that every checkout shares."""

import sys
from importlib.util import find_spec
from pathlib import Path

from .cache import cached, digest, run

#: The interpreter that the rig's virtual environments are made from.
PYTHON = Path(sys.executable).resolve()


def _pip_python() -> Path:
    """Return the Python of a virtual environment that has a pip with no distribution's patches."""

    def build(folder: Path) -> None:
        create = ("create a virtual environment", PYTHON, "-m", "venv", folder)
        if find_spec("ensurepip"):
            run(*create)
        else:  # Debian has it in python3-venv, which python3-pip does not bring.
            run(*create, "--without-pip")
            run("install pip", PYTHON, "-m", "pip", "--python", folder, "install", "pip")

    return cached(f"pypi/pip-{digest(str(PYTHON))}", build) / "bin/python"


def install(folder: Path, *requirements: str, layout: str = "--target") -> None:
    """Install as into site-packages or, with the layout "--prefix", as into /usr."""
    # Few of these modules are ever imported, so leave compiling to the first import.
    options = ["--no-compile", "--ignore-installed", layout, str(folder)]
    command = ["-m", "pip", "install", *options, *requirements]
    run(f"install {' '.join(requirements)} from PyPI", _pip_python(), *command)


def packages(label: str, *requirements: str) -> Path:
    """Install these requirements, which may include pip's options, and return their folder."""
    name = f"pypi/{label}-{digest(str(PYTHON), *sorted(requirements))}"
    return cached(name, lambda folder: install(folder, *requirements))
