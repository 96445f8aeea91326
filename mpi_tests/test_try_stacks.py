"""`ucxdiag try` and `imports` under real launchers and real UCX."""

import json
import shutil

import pytest
from matrix_support import MPIEXEC, SEND


@pytest.fixture
def attempt(stack, tmp_path):
    def run(name, *command, env=None, options=()):
        words = ["ucxdiag", "try", "--format", "json", *options, "--", *command]
        done = stack(name, *words, env=env, cwd=tmp_path)
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        advice = result["recommendation"]
        change = advice and advice["set"] | dict.fromkeys(advice["unset"])
        return done.returncode, [finding["id"] for finding in result["findings"]], change

    return run


def test_a_dlsym_buffer(attempt):
    result = attempt("ompi4-ucx1.9", *MPIEXEC, "python", SEND, "driver-dlsym")
    assert result == (2, ["memtype-misdetect"], {"UCX_MEMTYPE_CACHE": "n"})


@pytest.mark.parametrize("name", ["ompi4-ucx1.9", "mpich-ucx1.22"])
def test_a_null_pointer_is_not_ucx(attempt, name):
    program = "from mpi4py import MPI; import ctypes; MPI.COMM_WORLD.Barrier(); ctypes.string_at(0)"
    status, ids, change = attempt(name, *MPIEXEC, "python", "-c", program)
    assert (status, ids[0], change) == (2, "not-ucx", None)


def test_the_commands_own_tls_is_mended_and_the_cache_switched_off(attempt):
    command = [*MPIEXEC, "-x", "UCX_TLS=sm,self", "python", SEND, "driver-dlsym"]
    _, ids, change = attempt("ompi4-ucx1.9", *command)
    assert ids == ["cuda-copy-missing", "memtype-misdetect"]
    assert change == {"UCX_TLS": "sm,self,cuda_copy,cuda_ipc", "UCX_MEMTYPE_CACHE": "n"}


def test_a_ucx_without_cuda_gets_no_cure(attempt, stack, tmp_path):
    """Under MPICH this UCX prints nothing when it crashes, unless it is asked to."""
    copy = shutil.copytree(stack.ucx_prefix("mpich-ucx1.22"), tmp_path / "ucx", symlinks=True)
    for module in copy.glob("lib/ucx/*cuda*"):
        module.unlink()
    command = [*MPIEXEC, "python", SEND, "driver-dlsym"]
    status, ids, change = attempt("mpich-ucx1.22", *command, env={"UCXDIAG_RIG_UCX": copy})
    assert (status, ids[0], change) == (2, "ucx-no-cuda", None)


def test_a_cure_that_leaves_ucx_is_pointed_out(attempt):
    site = {"OMPI_MCA_pml": "^cm", "OMPI_MCA_btl": "self,smcuda", "OMPI_MCA_osc": "^ucx"}
    pinned = ["sh", "-c", 'unset UCX_MEMTYPE_CACHE UCX_MEM_EVENTS; exec "$@"', "sh"]
    command = [*MPIEXEC, *pinned, "python", SEND, "driver-dlsym"]
    vary = ["--vary", "UCX_RNDV_THRESH=nonsense"]
    _, ids, change = attempt("ompi4-ucx1.9", *command, env=site, options=vary)
    assert ids[-2:] == ["cure-bypasses-ucx", "setting-overridden"]
    assert change == {"UCX_RNDV_THRESH": "nonsense"}


@pytest.mark.parametrize("name", ["ompi4-ucx1.9", "ompi5-ucx1.22", "mpich-ucx1.22"])
def test_a_program_that_the_launcher_cannot_find(stack, name, tmp_path):
    done = stack(name, "ucxdiag", "try", "--", *MPIEXEC, "./missing", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "")
    assert "missing" in done.stderr


@pytest.mark.parametrize("name", ["ompi4-ucx1.9", "ompi4-ucx1.22"])
def test_imports_clears_a_ucx_that_only_reports_the_crash(stack, name, tmp_path):
    (tmp_path / "careless.py").write_text(
        "import ctypes\n"
        "ucp, libc = ctypes.CDLL('libucp.so.0'), ctypes.CDLL(None)\n"
        "libc['__cxa_atexit'](libc.puts, None, None)\n"
    )
    done = stack(
        name, "ucxdiag", "imports", "--repeat=1", "--format=json", "careless", cwd=tmp_path
    )
    (found,) = json.loads(done.stdout)["findings"]
    assert found["id"] == "exit-order-crash"
    assert "UCX was loaded, but the output shows that it is not UCX's fault" in found["summary"]
