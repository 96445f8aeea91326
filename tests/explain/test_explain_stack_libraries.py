"""A crash or an error in the communication stack is never put down to the application."""

import pytest
from log_samples import crash, explain

NULL = "address not mapped to object at address 0x10"
MAIN = "./app(main+0x10)"
MEMCPY = "/lib/libc.so.6(memcpy+0x11)"
SEND = "/opt/lib/libmpi.so.40(MPI_Send+0x10)"
VERBS = "the RDMA verbs library"


@pytest.mark.parametrize("top", [[], [MEMCPY]], ids=["itself", "in-memcpy"])
@pytest.mark.parametrize("callers", [[], [SEND, MAIN]], ids=["alone", "under-mpi"])
@pytest.mark.parametrize(
    ("library", "layer", "switch"),
    [
        ("libibverbs/librxe-rdmav34.so", VERBS, "UCX_TLS=^ib"),
        ("libmlx5.so.1", VERBS, "UCX_TLS=^ib"),
        ("libhcoll.so.1", "HCOLL", "coll_hcoll_enable=0"),
        ("hcoll/hmca_bcol_ucx_p2p.so", "HCOLL", "coll_hcoll_enable=0"),
        ("ucc/libucc_tl_ucp.so", "UCC", "coll_ucc_enable=0"),
        ("libpsm2.so.2", "PSM2", "pml=^cm"),
        ("libfabric.so.1", "libfabric", "pml=^cm"),
        ("openmpi/mca_btl_uct.so", "Open MPI's openib or uct BTL", "btl=^openib,uct"),
        ("liboshmem.so.40", "OpenSHMEM", ""),
        ("libpmix.so.2", "PMIx", ""),
        ("libnixl.so", "NIXL", ""),
        ("libucxx.so", "UCXX", ""),
    ],
)
def test_a_crash_names_its_library_and_the_switch(top, callers, library, layer, switch):
    best = explain(crash(NULL, *top, f"/opt/lib/{library}(+0x1f)", *callers))[0]
    assert best.id in ("unrecognised-failure", "collective-library-crash")
    assert best.layer == layer
    assert switch in best.next_step


def test_an_unknown_library_that_mpi_called_was_working_for_it():
    helper = "/lib/libhwloc.so.15(+0x1f)"
    best = explain(crash(NULL, helper, SEND, MAIN))[0]
    assert (best.id, best.layer) == ("unrecognised-failure", "MPI")
    assert explain(crash(NULL, helper, MAIN))[0].id == "not-ucx"


@pytest.mark.parametrize(
    ("line", "layer"),
    [
        ("[LOG_CAT_ML] the hierarchy is lopsided", "HCOLL"),
        ("n1.77PSM2 can't open its unit", "PSM2"),
        ("[n1:7] Error: spml_ucx.c:9 - no key", "OpenSHMEM"),
        ("mlx5: n1: got completion with error:", VERBS),
        ("ucp_worker_create() returned -3", "UCX"),
        ("ERROR [nixl_connector.py:5] the peer is odd", "NIXL"),
        ('  File "/env/nixl/_api.py", line 9, in transfer', "NIXL"),
    ],
)
def test_an_error_that_the_program_passes_on_stays_the_librarys(line, layer):
    best = explain(f"{line}\nRuntimeError: step 7 did not finish\n")[0]
    assert (best.id, best.layer) == ("unrecognised-failure", layer)


def test_a_debuggers_stack_names_its_library():
    stack = (
        "#0  0x00007f0012345000 in poll_queue () from /lib/libhcoll.so.1\n"
        "#1  0x00007f0012346000 in MPI_Init () from /lib/libmpi.so.40\n"
    )
    best = explain(stack)[0]
    assert best.layer == "HCOLL"
    assert "coll_hcoll_enable=0" in best.next_step
