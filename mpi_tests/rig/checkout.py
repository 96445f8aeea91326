"""A virtual environment in which this checkout's ucxdiag is installed, editable."""

import sysconfig
import tomllib
from pathlib import Path

from . import pypi
from .cache import CHECKOUT, cached, digest, run

_PYPROJECT = CHECKOUT / "pyproject.toml"
_NATIVE = CHECKOUT / "ucxdiag/native"


def _required_packages() -> Path:
    project = tomllib.loads(_PYPROJECT.read_text())
    requirements = project["project"]["dependencies"] + project["build-system"]["requires"]
    return pypi.packages("required", "pip", *requirements)


def extra_packages(extra: str) -> Path:
    """Return the folder that holds the packages of one of ucxdiag's extras."""
    project = tomllib.loads(_PYPROJECT.read_text())["project"]
    return pypi.packages(extra, *project["optional-dependencies"][extra])


def _editable_install() -> Path:
    """Install the checkout, which builds its C libraries in place."""

    def build(folder: Path) -> None:
        _create(folder, [_required_packages()])
        options = ["--no-deps", "--no-build-isolation", "--ignore-installed", "--editable"]
        pip = [str(folder / "bin/python"), "-m", "pip"]
        run("build ucxdiag", *pip, "install", *options, CHECKOUT)

    def state() -> str:
        # The built libraries' names are part of the state, since `git clean` removes them.
        sources = [_PYPROJECT, CHECKOUT / "setup.py", *sorted(_NATIVE.rglob("*.[ch]"))]
        sources.append(CHECKOUT / "ucxdiag/model/releases.py")
        return digest(*sources, *sorted(path.name for path in _NATIVE.glob("*.so")))

    return cached(f"checkouts/{digest(str(CHECKOUT), str(pypi.PYTHON))}", build, state)


def _site_packages(environment: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))


def _create(environment: Path, folders: list[Path]) -> None:
    # An install that stayed from before a change of version would be found beside the new one.
    options = ["--without-pip", "--clear"]
    run("create a virtual environment", pypi.PYTHON, "-m", "venv", *options, environment)
    lines = [f"import site; site.addsitedir({str(folder)!r})\n" for folder in folders]
    (_site_packages(environment) / "rig.pth").write_text("".join(lines))


def environment(*more_packages: Path) -> Path:
    """Return a virtual environment with ucxdiag, its requirements and these folders' packages."""
    installed = _editable_install()
    folders = [*more_packages, _required_packages(), _site_packages(installed)]
    command = installed / "bin/ucxdiag"

    def build(folder: Path) -> None:
        _create(folder, folders)
        script = folder / "bin/ucxdiag"
        script.write_text(command.read_text().replace(str(installed), str(folder)))
        script.chmod(0o755)

    return cached(f"environments/{digest(*map(str, folders), command)}", build)
