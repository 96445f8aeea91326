"""Packages from PyPI, each set in a folder of its own that every checkout shares."""

import sys
from pathlib import Path

from .cache import cached, digest, run

#: The interpreter that the rig's virtual environments are made from.
PYTHON = Path(sys.executable).resolve()


def _pip_python() -> Path:
    """A Python that has pip, which a distribution's own may not."""

    def build(folder: Path) -> None:
        run("create a virtual environment", PYTHON, "-m", "venv", folder)

    return cached(f"pypi/pip-{digest(str(PYTHON))}", build) / "bin/python"


def packages(label: str, *requirements: str, dependencies: bool = True) -> Path:
    """The folder that holds these requirements, as site-packages would."""

    def build(folder: Path) -> None:
        options = [] if dependencies else ["--no-deps"]
        command = ["-m", "pip", "install", "--target", str(folder), *options, *requirements]
        run(f"install {' '.join(requirements)} from PyPI", _pip_python(), *command)

    return cached(f"pypi/{label}-{digest(str(PYTHON), *sorted(requirements))}", build)
