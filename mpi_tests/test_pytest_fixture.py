"""The `ucx_after_traffic` fixture, in a pytest of a user's that finds it by itself."""

import shutil
from pathlib import Path

import pytest
from matrix_support import NEW, PROGRAMS

#: Stacks have no pytest. This one's folder goes last, so that it replaces nothing of theirs.
PYTEST = f"""
import sys
sys.path.append({str(Path(pytest.__file__).parents[1])!r})
import pytest
status = pytest.main(["-q", "-rA", "--color=no", "-p", "no:hypothesispytest", *sys.argv[1:]])
print(*sorted(name for name in sys.modules if name.startswith(("ucxdiag", "mpi4py", "numpy"))))
sys.exit(status)
"""


@pytest.fixture
def users_pytest(stack, tmp_path):
    shutil.copy(PROGRAMS / "users_tests.py", tmp_path / "test_it.py")

    def run(name, *options, launcher=(), env=None):
        command = [*launcher, "python", "-c", PYTEST, *options]
        return stack(name, *command, env=env, cwd=tmp_path, timeout=60).stdout

    return run


@pytest.mark.parametrize(("name", "ranks"), [(NEW, 1), ("mpich-ucx1.22", 2)])
def test_a_missed_buffer_fails_its_test(users_pytest, name, ranks):
    output = users_pytest(name, launcher=["mpiexec", "-n", str(ranks)])
    assert output.count("1 failed, 2 passed") == ranks
    assert "FAILED test_it.py::test_missed" in output and "hooks missed" in output


def test_it_passes_with_the_cache_off(users_pytest):
    assert "3 passed" in users_pytest(NEW, env={"UCX_MEMTYPE_CACHE": "n"})


def test_a_context_made_on_import_is_an_error(users_pytest):
    output = users_pytest(NEW, env={"CUDA_ON_IMPORT": "1"})
    assert "1 passed, 2 errors" in output and "made before the first test" in output


@pytest.mark.parametrize(
    ("name", "env", "reason"),
    [
        ("ucx1.22", {"MPI4PY_LIBMPI": "/no/libmpi.so"}, "MPI does not load"),
        (NEW, {"OMPI_MCA_pml": "ob1", "OMPI_MCA_osc": "sm"}, "does not use UCX"),
    ],
)
def test_without_ucx_it_skips(users_pytest, name, env, reason):
    output = users_pytest(name, env=env)
    assert "1 passed, 2 skipped" in output and reason in output


def test_unused_it_loads_nothing(users_pytest, tmp_path):
    (tmp_path / "test_other.py").write_text("def test_other(): pass\n")
    output = users_pytest(NEW, "test_other.py")
    assert "1 passed" in output and output.splitlines()[-1] == "ucxdiag ucxdiag.pytest_plugin"
