"""A package that only the `python` on PATH can import is not passed over in silence."""

import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def other_python(tmp_path):
    """The folder of a virtual environment's programs. It has NIXL, and a mere folder named jax."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    (packages / "nixl_cu12.py").write_text("raise SystemExit('it must not be imported')")
    (packages / "jax").mkdir()
    return tmp_path / "venv/bin"


def warnings_of_doctor(path):
    command = [sys.executable, "-m", "ucxdiag", "doctor", "--format", "json"]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, timeout=60)
    return [
        one for one in json.loads(done.stdout)["findings"] if one["id"] == "package-not-visible"
    ]


def test_it_is_a_warning_that_names_the_package_and_the_python(other_python):
    (found,) = warnings_of_doctor(f"{other_python}:{os.environ['PATH']}")
    assert found["severity"] == "warning" and "cannot test NIXL, because" in found["summary"]
    assert f"{other_python}/python3 -m pip install" in found["next_step"]


def test_a_python_further_down_the_path_or_a_broken_one_is_no_warning(other_python, tmp_path):
    assert not warnings_of_doctor(f"{os.environ['PATH']}:{other_python}")
    (tmp_path / "python").write_bytes(b"\0")
    (tmp_path / "python").chmod(0o755)
    assert not warnings_of_doctor(f"{tmp_path}:{os.environ['PATH']}")
