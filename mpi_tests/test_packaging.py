"""The ways to install it, each outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from matrix_support import MPIEXEC, NEW, OLD, PROGRAMS, RECENT, Run, matrix, only
from rig import debian, mpi, names, pypi
from rig.cache import build_environment, cached, require
from rig.stacks import nixl_wheel

ROOT = Path(__file__).parents[1]


@pytest.fixture
def source(tmp_path):
    junk = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "dist", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=junk)


def test_a_wheel_built_from_the_sdist_runs_the_matrix(stack, source, tmp_path):
    stack.prepare(OLD)
    # Without options, build makes the sdist first and the wheel from it.
    build = [sys.executable, "-m", "build", source]
    subprocess.run(build, check=True, capture_output=True, env=build_environment())
    (wheel,), (sdist,) = source.glob("dist/*.whl"), source.glob("dist/*.tar.gz")
    with zipfile.ZipFile(wheel) as archive, tarfile.open(sdist) as tar:
        assert not [name for name in archive.namelist() if "emulator" in name or "libcuda" in name]
        assert not [name for name in tar.getnames() if name.endswith(".so")]

    environment = tmp_path / "a site's venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    subprocess.run(
        [*pip, "install", "--quiet", "--no-compile", wheel], check=True, env=build_environment()
    )
    assert all(os.access(path, os.X_OK) for path in environment.rglob("remote_shell.sh"))
    assert not [
        path
        for name in ("libucp*.so*", "libmpi*.so*", "mpiexec")
        for path in environment.rglob(name)
    ]

    shutil.rmtree(source)
    path = tmp_path / "report.json"
    command = [environment / "bin/ucxdiag", "matrix", *only("driver", "runtime", "driver-dlsym")]
    run = Run(stack(OLD, *MPIEXEC, *command, "--json", path, cwd=tmp_path), path)
    expected = {"driver": "pass", "runtime": "pass", "driver-dlsym": "segfault"}
    assert run.status == 2 and run.verdicts(site=True) == expected
    page = subprocess.run([command[0], "report", path, "--format", "html"], capture_output=True)
    assert page.returncode == 0 and b"<html" in page.stdout


def test_the_manuals_line_for_uv_installs_it(stack, source, tmp_path):
    stack.prepare(RECENT)
    (line,) = re.findall("^.*uv tool install.*$", (ROOT / "docs/install.md").read_text(), re.M)
    line = line.replace("/opt/ucxdiag", str(tmp_path)).replace("[cuda12]", "")
    env = build_environment() | {"PATH": f"{pypi.packages('uv', 'uv')}/bin:{os.environ['PATH']}"}
    subprocess.run(line, shell=True, check=True, cwd=source, env=env)
    path = tmp_path / "report.json"
    command = [tmp_path / "bin/ucxdiag", "matrix", *only("driver"), "--json", path]
    run = Run(stack(RECENT, *command), path)
    assert run.verdicts(site=True) == {"driver": "pass"}
    # The stack's own Python, which is on PATH, has packages that this installation lacks.
    assert run.status == 1 and "cuda-python" in run.findings["package-not-visible"]["summary"]


def test_the_container_recipe_gives_a_ucxdiag_that_tests_the_images_nixl(stack, source, tmp_path):
    image = tmp_path / "image"
    subprocess.run([sys.executable, "-m", "venv", image], check=True)
    (packages,) = image.glob("lib/python*/site-packages")
    (packages / "nixl.pth").write_text(f"{nixl_wheel()}\n")
    before = sorted(packages.iterdir())
    recipe = (ROOT / "contrib/Containerfile").read_text().replace("/tmp/ucxdiag", str(source))
    steps = re.findall("^(ENV|RUN) (.*)", recipe.replace("/opt/ucxdiag", str(tmp_path)), re.M)
    script = "\n".join(f"export {text}" if kind == "ENV" else text for kind, text in steps)
    in_image = f"PATH={image}/bin:{os.defpath}"
    build = ["env", in_image, "sh", "-ec", script]
    subprocess.run(build, check=True, cwd=tmp_path, env=build_environment())
    assert sorted(packages.iterdir()) == before

    path = tmp_path / "report.json"
    command = [tmp_path / "bin/ucxdiag", "matrix", "--preset", "quick", "--operation", "put"]
    run = Run(stack("nixl", "env", in_image, *command, "--json", path), path)
    assert run.status == 0 and run.verdicts("transport", site=True) == {"nixl": "pass"}


@pytest.mark.parametrize(
    ("site", "has_baseline", "passes"),
    [
        ({"UCX_MEMTYPE_CACHE": "n"}, False, True),
        ({}, False, False),
        ({}, True, True),
        ({"CUDA_VISIBLE_DEVICES": ""}, False, False),
    ],
    ids=["go", "warning", "accepted warning", "no GPU"],
)
def test_reframe_passes_what_exits_with_0(stack, site, has_baseline, passes, tmp_path):
    packages = pypi.packages("reframe", "reframe-hpc")
    reframe = ["env", f"PYTHONPATH={packages}", "python", packages / "bin/reframe"]
    options = ["-c", ROOT / "contrib/reframe_ucxdiag.py", "-r", "--report-file", "result.json"]
    if has_baseline:
        baseline = matrix(stack, NEW, tmp_path, *only("driver", "graph"))
        options += ["-S", f"baseline={baseline.path}"]
    env = {"HOME": tmp_path, **site}
    done = stack(NEW, *reframe, *options, env=env, cwd=tmp_path, timeout=200)
    (case,) = json.loads((tmp_path / "result.json").read_text())["runs"][0]["testcases"]
    assert (case["result"], case["fail_phase"]) == (
        ("pass", None) if passes else ("fail", "sanity")
    ), done.stdout


def debian_on_arm(root):
    debian.unpack_foreign(root, "arm64", "python3", "libmpich12")
    (version,) = root.glob("usr/lib/python3.*")
    tags = [f"--platform=manylinux{tag}_aarch64" for tag in ("1", "2014", "_2_28")]
    tags += ["--only-binary=:all:", f"--python-version={version.name.removeprefix('python')}"]
    pypi.install(root / "wheels", *tags, "msgspec", "mpi4py")


def test_the_native_libraries_and_the_probe_work_on_aarch64(source):
    compiler = require("aarch64-linux-gnu-gcc", "to build for aarch64")
    qemu, root = (
        require("qemu-aarch64", "to run aarch64 programs"),
        cached("aarch64", debian_on_arm),
    )
    hydra = mpi.prefix(names.recipe("debian-mpich"))
    flags = {"CC": compiler, "LDSHARED": f"{compiler} -shared", "CFLAGS": "-O2 -Wall -Werror"}
    build = [sys.executable, "setup.py", "build_ext", "--inplace"]
    subprocess.run(build, cwd=source, env=os.environ | flags, check=True)
    env = {"UCX_TLS": "posix,self", "UCX_MEMTYPE_CACHE": "false", "MPIR_CVAR_NOLOCAL": "1"}
    env |= {"MPIR_CVAR_CH4_NETMOD": "ucx", "PYTHONPATH": f"{source}:{root}/wheels"}
    env["MPI4PY_LIBMPI"] = f"{root}/usr/lib/aarch64-linux-gnu/libmpich.so.12"

    def python(*arguments, launcher=()):
        command = [*launcher, qemu, "-L", root, root / "usr/bin/python3", *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)

    mpiexec = ["env", f"LD_LIBRARY_PATH={hydra}/lib/x86_64-linux-gnu", hydra / "bin/mpiexec"]
    done = python(PROGRAMS / "on_aarch64.py", launcher=[*mpiexec, "-iface", "lo", "-n", "2"])
    assert done.stdout.startswith("aarch64 0 True libucp.so"), done.stderr
    assert '"number":11,"address":4096' in done.stdout and "libffi" in done.stdout
    answers = map(
        json.loads, python("-m", "ucxdiag.inventory.probes", "ucx", "1", "").stdout.splitlines()
    )
    *_, ucx = (answer["ucx"] for answer in answers if "ucx" in answer)
    states = {setting["name"]: setting["state"] for setting in ucx["settings"]}
    assert (states["UCX_TLS"], states["UCX_MEMTYPE_CACHE"]) == ("effective", "invalid")
