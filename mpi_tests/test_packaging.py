"""The wheel and the sdist, installed outside the checkout."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

from matrix_support import MPIEXEC, OLD, Run, only

ROOT = Path(__file__).parents[1]


def test_a_wheel_built_from_the_sdist_runs_the_matrix(stack, tmp_path):
    junk = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "dist", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=junk)
    # Without options, build makes the sdist first and the wheel from it.
    subprocess.run([sys.executable, "-m", "build", source], check=True, capture_output=True)
    (wheel,), (sdist,) = source.glob("dist/*.whl"), source.glob("dist/*.tar.gz")
    with zipfile.ZipFile(wheel) as archive, tarfile.open(sdist) as tar:
        assert not [name for name in archive.namelist() if "emulator" in name or "libcuda" in name]
        assert not [name for name in tar.getnames() if name.endswith(".so")]

    environment = tmp_path / "a site's venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", wheel], check=True)
    assert not [
        one for name in ("libucp*.so*", "libmpi*.so*", "mpiexec") for one in environment.rglob(name)
    ]

    shutil.rmtree(source)
    path = tmp_path / "report.json"
    command = [environment / "bin/ucxdiag", "matrix", *only("driver", "runtime", "driver-dlsym")]
    run = Run(stack(OLD, *MPIEXEC, *command, "--json", path, cwd=tmp_path), path)
    expected = {"driver": "pass", "runtime": "pass", "driver-dlsym": "segfault"}
    assert run.status == 2 and run.verdicts(site=True) == expected
    page = subprocess.run([command[0], "report", path, "--format", "html"], capture_output=True)
    assert page.returncode == 0 and b"<html" in page.stdout
