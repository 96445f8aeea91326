"""What `check_buffer` says, held against what the send then does."""

import json

import pytest
from matrix_support import NEW, OLD, PROGRAMS

RELOC = {"UCX_MEM_CUDA_HOOK_MODE": "reloc"}
CACHE_OFF = {"UCX_MEMTYPE_CACHE": "n"}


@pytest.mark.parametrize(
    ("name", "site", "ucx", "crashes"),
    [
        (NEW, {}, "cuda", False),
        (NEW, RELOC, "host", True),
        (NEW, RELOC | CACHE_OFF, "cuda", False),
        (NEW, {"UCX_TLS": "sm,self"} | CACHE_OFF, "host", True),
        ("ompi4-ucx1.12", RELOC, "host", True),
        (OLD, {}, None, True),
        (OLD, CACHE_OFF, "cuda", False),
    ],
)
def test_the_answer_foretells_the_send(stack, name, site, ucx, crashes):
    done = stack(name, "mpiexec", "-n", "1", "python", PROGRAMS / "check_then_send.py", env=site)
    device, host = json.loads(done.stdout.splitlines()[0])
    assert device == ["cuda", ucx, None if ucx is None else not crashes]
    assert host == (["host", None, None] if ucx is None else ["host", "host", True])
    assert bool(done.returncode) == crashes


def test_asking_does_not_create_the_cache(stack):
    """Had the early question created it, the send would crash on a missed allocation."""
    command = ["mpiexec", "-n", "1", "python", PROGRAMS / "check_then_send.py", "early"]
    done = stack("ompi4-ucx1.16", *command, env=RELOC)
    assert done.returncode == 0 and json.loads(done.stdout)[0] == ["cuda", "cuda", True]


def test_a_cupy_array(stack):
    if stack(NEW, "python", "-c", "import cupy").returncode:
        pytest.skip("CuPy has no build for the emulated driver on this Python")
    program = (
        "from mpi4py import MPI; import cupy, ucxdiag\n"
        "print(ucxdiag.check_buffer(cupy.empty((8, 4), 'f8')[2:, :2]))"
    )
    done = stack(NEW, "mpiexec", "-n", "1", "python", "-c", program)
    assert done.stdout.startswith("176 bytes at") and "says cuda; they agree" in done.stdout
