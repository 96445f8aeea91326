"""What `check_buffer` says, held against what the send then does."""

import json

import pytest
from matrix_support import NEW, OLD, PROGRAMS, skip_without_cupy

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
    assert done.returncode == 0 and json.loads(done.stdout)[0] == ["cuda", None, None]


@pytest.mark.parametrize(
    ("site", "ucx"), [({}, None), (CACHE_OFF, "cuda"), ({"UCX_MEM_EVENTS": "no"}, "cuda")]
)
def test_before_any_message_it_knows_only_if_there_will_be_no_cache(stack, site, ucx):
    command = ["mpiexec", "-n", "1", "python", PROGRAMS / "check_then_send.py", "early"]
    device, host = json.loads(stack(NEW, *command, env=site).stdout.splitlines()[0])
    assert (device, host) == (["cuda", ucx, ucx and True], ["host", "host", True])


@pytest.mark.alone
@pytest.mark.parametrize("name", [OLD, NEW])
def test_it_is_quick_and_notices_libraries_that_load_later(stack, name):
    done = stack(name, "mpiexec", "-n", "1", "python", PROGRAMS / "check_often.py", env=CACHE_OFF)
    answers = json.loads(done.stdout)
    assert "No UCX is loaded" in answers["at first"]
    assert "UCX says host; they agree" in answers["after MPI"]
    assert "the driver says cuda, UCX says cuda" in answers["after CUDA"]
    assert max(answers["microseconds"].values()) < 50


def test_a_cupy_array(stack):
    skip_without_cupy()
    program = (
        "from mpi4py import MPI; import cupy, ucxdiag\n"
        "MPI.COMM_WORLD.Sendrecv(b'x', 0, recvbuf=bytearray(1))\n"
        "array = cupy.empty((8, 4), 'f8')[2:, :2]\n"
        "class Tensor: __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__\n"
        "assert ucxdiag.check_buffer(Tensor) == ucxdiag.check_buffer(array)\n"
        "print(ucxdiag.check_buffer(array))"
    )
    done = stack(NEW, "mpiexec", "-n", "1", "python", "-c", program)
    assert done.stdout.startswith("176 bytes at") and "says cuda; they agree" in done.stdout


def test_a_pointer_of_cuda_pythons(stack):
    program = (
        "from cuda.bindings.driver import CUdeviceptr; import ucxdiag\n"
        "print(ucxdiag.check_buffer(CUdeviceptr(0x5000), 16))"
    )
    assert stack(NEW, "python", "-c", program).stdout.startswith("16 bytes at 0x5000:")
