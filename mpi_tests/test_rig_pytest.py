"""The root conftest.py: which tests run, beside which others, and in what environment."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from rig.cache import BUILD_PREFIX, CHECKOUT

pytestmark = pytest.mark.quick

SOME_TESTS = {
    "tests/test_unit.py": """
import pytest
def test_unit(): pass
@pytest.mark.slow
def test_long_unit(): pass
""",
    "mpi_tests/test_real.py": """
import pytest
def test_real(): pass
@pytest.mark.quick
def test_short_real(): pass
""",
}
QUICK, SLOW = {"unit", "short_real"}, {"long_unit", "real"}

#: Saves the environment of a child of the test, and that of a build.
SAVES_ENVIRONMENTS = """
import subprocess
from rig.cache import run
def test_it():
    save = "import json, os, sys; json.dump(dict(os.environ), open(sys.argv[1], 'w'))"
    subprocess.run(["python", "-c", save, "test.json"], check=True)
    run("save the environment", "python", "-c", save, "build.json")
"""
DEVELOPERS_SETTINGS = {
    "COLUMNS": "40",
    "CONDA_PREFIX": "/opt/conda",
    "NO_COLOR": "1",
    "OMPI_MCA_pml": "ob1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "SLURM_JOB_ID": "7",
    "SOMETHING_NEW": "1",
    "UCXDIAG_RIG_UCX": "/opt/ucx",
    "UCX_TLS": "rc",
}
DOWNLOAD_SETTINGS = {
    "CONDARC": "/site/condarc",
    "MAMBA_ROOT_PREFIX": "/site/mamba",
    "PIP_CONFIG_FILE": "/site/pip.conf",
    "SSL_CERT_FILE": "/site/certificates.pem",
    "https_proxy": "proxy.invalid",
}

#: Each test logs when it begins and ends. The first two end only once both have begun.
LOGS_OVERLAPS = """
import pathlib, time, pytest
from support import wait_for
def log(line):
    with open("log", "a") as file:
        print(line, file=file)
@pytest.mark.alone
@pytest.mark.parametrize("number", range(4))
def test_alone(number):
    log("alone"), time.sleep(0.1), log("end")
@pytest.mark.parametrize("number", range(4))
def test_shared(number):
    log("shared")
    wait_for(lambda: pathlib.Path("log").read_text().count("shared") >= 2)
    time.sleep(0.1 * number), log("end")
"""


@pytest.fixture
def run_pytest(tmp_path):
    """Run pytest in a small project that has our configuration and the given test files."""
    for name in ("conftest.py", "pyproject.toml", "tests/support.py", "mpi_tests/rig"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        copy = shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy
        copy(CHECKOUT / name, tmp_path / name)

    def run(files, *arguments, env=None):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        shell = {name: value for name, value in os.environ.items() if BUILD_PREFIX not in name}
        command = [sys.executable, "-m", "pytest", "-rA", "-p", "no:hypothesispytest", *arguments]
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run(command, env=shell | (env or {}), **options)

    return run


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], QUICK),
        (["-n0", "--all"], QUICK | SLOW),
        (["-n0", "--all", "-m", "slow"], SLOW),
        (["mpi_tests/test_real.py"], {"real", "short_real"}),
        (["-n0", "-k", "long"], {"long_unit"}),
        (["--pdb"], QUICK),
    ],
)
def test_the_slow_tests_run_only_when_asked_for(run_pytest, arguments, expected):
    output = run_pytest(SOME_TESTS, *arguments).stdout
    assert set(re.findall(r"^PASSED \S+::test_(\w+)", output, re.M)) == expected, output
    assert ("scripts/test --all" in output.splitlines()[-1]) == (expected == QUICK)


@pytest.mark.parametrize(("folder", "workers"), [("tests", "0"), ("mpi_tests", "1")])
def test_the_developers_settings_reach_no_test(run_pytest, folder, workers, tmp_path):
    home = tmp_path / "home"
    (home / ".openmpi").mkdir(parents=True)
    (home / "ucx.conf").write_text("UCX_TLS=rc\n")
    files = {f"{folder}/test_it.py": SAVES_ENVIRONMENTS}
    developer = {**DEVELOPERS_SETTINGS, **DOWNLOAD_SETTINGS, "HOME": str(home)}
    done = run_pytest(files, "--all", "-n", workers, env=developer)
    assert done.returncode == 0, done.stdout
    test, build = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("test", "build")
    )
    assert not test.keys() & DEVELOPERS_SETTINGS.keys() and test["HOME"] != str(home)
    assert build.items() >= {**DOWNLOAD_SETTINGS, "HOME": str(home)}.items()


@pytest.mark.parametrize(("ci", "outcome"), [("", "2 skipped"), ("true", "1 failed, 1 error")])
def test_a_missing_program_skips_except_in_ci(run_pytest, ci, outcome):
    tests = (
        "import pytest; from rig.cache import require\n"
        "@pytest.fixture\n"
        "def tool(): require('no-such-tool', 'for this')\n"
        "def test_in_fixture(tool): pass\n"
        "def test_in_body(): require('no-such-tool', 'for this')\n"
    )
    output = run_pytest({"tests/test_it.py": tests}, "-n0", env={"CI": ci}).stdout
    assert outcome in output and "no-such-tool was not found; it is needed for this" in output


def test_nothing_runs_beside_a_test_that_is_marked_alone(run_pytest, tmp_path):
    done = run_pytest({"tests/test_it.py": LOGS_OVERLAPS}, "-n2")
    assert done.returncode == 0, done.stdout
    running, most = [], {"alone": 0, "shared": 0}
    for event in (tmp_path / "log").read_text().split():
        if event == "end":
            running.pop()
        else:
            running.append(event)
            most |= {kind: max(most[kind], len(running)) for kind in running}
    assert most == {"alone": 1, "shared": 2}
