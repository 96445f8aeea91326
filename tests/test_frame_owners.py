import pytest

from ucxdiag.model.frames import (
    innermost_owner,
    is_hook_library,
    is_ucx_module,
    is_users_code,
    owner_of_crash_frame,
    owner_of_frame,
    owner_of_logged_frame,
    parse_crash_frame,
)

LIBRARIES = {
    "libucp.so.0": "ucx",
    "libucp-1a2b3c4d.so.0.0.0": "ucx",
    "libuct_cuda.so.0": "ucx",
    "libucs_signal.so.0": "ucx",
    "libmpi.so.40": "mpi",
    "libmpich.so.12": "mpi",
    "libopen-pal.so.80": "mpi",
    "mca_pml_ucx.so": "mpi",
    "libmca_common_ucx.so.40": "mpi",
    "libhcoll.so.1": "mpi",
    "libucc.so.1": "mpi",
    "libucc_tl_ucp.so": "mpi",
    "libpsm2.so.2": "mpi",
    "liboshmem.so.40": "mpi",
    "librxe-rdmav34.so": "network",
    "libcuda.so.1": "cuda",
    "libcudart-9335f6a2.so.12": "cuda",
    "libc.so.6": "system",
    "libpthread-2.28.so": "system",
    "ld-linux-x86-64.so.2": "system",
    "libpython3.11.so.1.0": "python",
    "libjvm.so": "runtime",
    "libucxx.so": "application",
    "libcublas.so.12": "application",
    "halo": "application",
}


@pytest.mark.parametrize(("library", "owner"), LIBRARIES.items())
def test_a_library_has_one_owner_whatever_the_source_of_the_frame(library, owner):
    assert owner_of_frame(f"/opt/lib/{library}", "work") == owner
    assert owner_of_logged_frame("work", f"/opt/lib/{library}") == owner
    assert owner_of_crash_frame(f"{library}(work+0x1f)") == owner
    assert owner_of_crash_frame(f"{library}(+0x1f)") == owner


def test_a_function_name_decides_only_in_a_log_and_only_for_an_unknown_place():
    assert owner_of_logged_frame("ucp_tag_send_nbx", "") == "ucx"
    assert owner_of_logged_frame("mpi_exchange", "./halo") == "mpi"
    assert owner_of_logged_frame("ucp_tag_send_nbx", "/lib/libmpi.so.12") == "mpi"
    assert owner_of_frame("./halo", "mpi_exchange") == "application"


@pytest.mark.parametrize("place", ["", "??:0", "<unknown>"])
def test_a_frame_with_no_name_and_no_place_is_unknown(place):
    assert owner_of_logged_frame("", place) == "unknown"


@pytest.mark.parametrize("name", ["watch", "guard", "tap"])
def test_our_hooks_stand_for_ucx_only_where_they_wrap_its_calls(name):
    library = f"/venv/ucxdiag/native/lib{name}.abi3.so"
    assert is_hook_library(library)
    assert owner_of_frame(library, "ucp_tag_send_nbx") == "ucx"
    assert owner_of_frame(library, "record_stack") == "system"
    assert owner_of_crash_frame(f"lib{name}.abi3.so(+0x10)") == "system"


def test_a_crash_frame_is_split_into_library_and_symbol():
    assert parse_crash_frame("libstdc++.so.6(_Znwm+0x1c)") == ("libstdc++.so.6", "_Znwm")
    assert parse_crash_frame("libucp.so.0(+0x4e2)") == ("libucp.so.0", "")
    assert owner_of_crash_frame("?") == "unknown"


def test_system_libraries_act_for_their_caller():
    assert innermost_owner(["system", "system", "mpi", "ucx"]) == "mpi"
    assert innermost_owner(["system", "network", "ucx"]) == "ucx"
    assert innermost_owner(["system"]) == "unknown"


def test_modules_are_told_from_ucxs_own_libraries():
    assert is_ucx_module("/usr/lib/ucx/libuct_ib.so.0")
    assert not is_ucx_module("/opt/libuct_old.d/libuct.so.0")


@pytest.mark.parametrize(
    ("library", "function", "source_file", "expected"),
    [
        ("/home/ann/halo", "main", "/home/ann/halo.cu", True),
        ("", "<module>", "/home/ann/train.py", True),
        ("/home/ann/halo", "_start", "", False),
        ("/home/ann/halo", "cudaMalloc<float>", "/cuda/include/cuda_runtime.h", False),
        ("", "send", "/venv/lib/python3.11/site-packages/dask/comm.py", False),
        ("/opt/nixl/lib/libplugin_UCX.so", "", "", False),
        ("/usr/lib/libmpi.so.40", "PMPI_Send", "", False),
    ],
)
def test_the_users_code_is_what_they_did_not_install(library, function, source_file, expected):
    assert is_users_code(library, function, source_file) == expected
