"""From a failing cell to the finding that explains it."""

import pytest
from msgspec.structs import asdict

from ucxdiag.matrix.causes import find_cause
from ucxdiag.matrix.layout import SITE, Case, make_spec
from ucxdiag.model.cell import Cell, Crash
from ucxdiag.model.stack import Setting, Ucx

IN_UCX, IN_MPI = "libuct.so.0(uct_mm_ep_am_short+0xd5)", "libmpi.so.40(ompi_op_reduce+0x10)"


def crash(frame=IN_UCX, operation="send", **fields):
    spec = make_spec(Case("mpi", "driver", None, "after-traffic", operation), SITE, SITE.change)
    observed = {
        "verdict": "segfault",
        "stage": "transfer",
        "path": "UCX",
        "actual": "cuda",
        "detected": "host",
        "cache_active": True,
        "crash": Crash(
            signal="SIGSEGV", rank=0, in_device_buffer=True, frames=["libc.so.6", frame]
        ),
    }
    return Cell(**{**asdict(spec), **observed, **fields})


def ucx(tls=None, state="effective", cuda=True):
    settings = [Setting(name="UCX_TLS", value=tls, source="environment", state=state)]
    return Ucx(cuda_transports=cuda, settings=settings if tls else [])


@pytest.mark.parametrize(
    ("cell", "second_host", "cause"),
    [
        (crash(), ucx(), "memtype-misdetect"),
        (crash(), ucx(cuda=False), "ucx-no-cuda"),
        (crash(), ucx("sm,tcp"), "cuda-copy-missing"),
        (crash(settings={"UCX_TLS": None}), ucx("sm,tcp"), "memtype-misdetect"),
        (crash(IN_MPI), ucx(), "mpi-not-cuda-aware"),
        (crash(path="Open MPI's ob1"), ucx(cuda=False), "mpi-not-cuda-aware"),
        (crash(IN_MPI, "iallreduce"), ucx(), "gpu-op-unsupported"),
        (crash(operation="thread", detected="cuda"), ucx(), "no-cuda-context"),
        (crash(stage="init", crash=None), ucx("x", "fatal"), "setting-fatal"),
        (crash(stage="thread-level", crash=None), ucx(), "no-thread-multiple"),
        (crash(verdict="corrupt", detected="cuda", crash=None), ucx(), "transfer-corrupt"),
        (crash(verdict="hang", detected="cuda", crash=None), ucx(), "transfer-hang"),
    ],
)
def test_the_evidence_names_the_cause(cell, second_host, cause):
    assert find_cause(cell, [ucx(), second_host]) == cause


@pytest.mark.parametrize(
    "cell",
    [
        crash(cache_active=False),
        crash(detected="cuda"),
        crash(log="cuda_copy_md.c:1 UCX  ERROR cuPointerGetAttributes() failed"),
    ],
    ids=["no-cache", "detected-rightly", "the-driver-refused"],
)
def test_the_cache_is_not_blamed_without_evidence(cell):
    assert find_cause(cell, [ucx(), ucx()]) != "memtype-misdetect"


def test_an_operation_is_not_blamed_for_what_a_plain_send_does_too():
    failure = {"verdict": "corrupt", "detected": "cuda", "crash": None}
    plain = crash(finding="transfer-corrupt", **failure)
    assert find_cause(crash(operation="thread", **failure), [ucx()], plain) == "transfer-corrupt"
