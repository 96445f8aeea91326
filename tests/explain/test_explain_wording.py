"""The same fault, as other tools word it, and amid what follows from it."""

import pytest
from log_samples import cause, crash, explain, sample

from ucxdiag.explain.variables import parse_settings

UCX = "[1700000000.000001] [n1:7:0]  {}\n"
NULL = "address not mapped to object at address 0x10"
FORBIDDEN = "invalid permissions for mapped object at address 0x7f20dde00000"
DEATHS = [
    "KeyError: 'mesh'\n",
    "Fortran runtime error: End of file\n",
    "FIO-F-209/OPEN/unit=9/'OLD' specified for file which does not exist.\n",
]
LOST_PEER = UCX.format("tcp_ep.c:9 UCX  ERROR recv(7) failed: Connection reset by remote peer")
OPEN_MPI_REPORT = (
    "[n1:7] Signal: Segmentation fault (11)\n"
    "[n1:7] Signal code: Invalid permissions (2)\n"
    "[n1:7] Failing at address: 0x7f20dde00000\n"
)


@pytest.mark.parametrize("death", DEATHS)
@pytest.mark.parametrize(
    ("error", "alone"),
    [
        ("open(file_name=/proc/8/fd/3 flags=0x0) failed: No such file", "container-namespace"),
        ("shmat(shmid=12) failed: Invalid argument", "container-namespace"),
        ("cuIpcOpenMemHandle() failed: invalid argument", "ipc-gpu-isolation"),
        ("Remote access on mlx5_0:1/IB (synd 0x13)", "stale-rcache"),
        ("ep 0x1: Destination is unreachable", "transport-unavailable"),
    ],
)
def test_reaching_for_a_rank_that_has_died_is_aftermath(death, error, alone):
    error = UCX.format(f"ep.c:1 UCX  ERROR {error}")
    assert cause(death + error) == "not-ucx"
    assert cause(error + death) == alone


def test_a_refusal_is_not_aftermath():
    error = "mm_posix.c:1 UCX  ERROR open(file_name=/proc/8/fd/3) failed: Permission denied"
    assert cause(DEATHS[0] + UCX.format(error)) == "container-namespace"


@pytest.mark.parametrize("death", DEATHS)
def test_a_warning_is_not_blamed_for_errors_that_follow_the_programs_own(death):
    warning = UCX.format("ucp.c:1 UCX  WARN  UCP version is incompatible, required: 1.9")
    assert cause(warning + death + LOST_PEER) == "not-ucx"
    assert cause(warning + LOST_PEER) == "ucx-version-mix"


@pytest.mark.parametrize(
    "hint", ["OpenJDK 64-Bit Server VM", "loading app.jar", "org.apache.flink.Main started"]
)
def test_a_null_fault_in_compiled_java_is_the_runtimes(hint):
    assert cause(f"{hint}\n{crash(NULL, '')}") == "signal-handler-clash"
    assert cause(crash(NULL, "")) == "unrecognised-failure"


def test_a_handler_from_another_copy_of_ucx_shows_a_mix():
    wheel = "/env/ucx.libs/libucs-12ab34cd.so.0(ucs_mpool_get+0x9)"
    assert cause(crash(NULL, wheel)) == "ucx-version-mix"
    copy = "/lib/libc.so.6(memcpy+0x9)"
    assert cause(crash(FORBIDDEN, copy, wheel)) == "memtype-misdetect"


@pytest.mark.parametrize("call", ["test_alltoall", "world.Bcast(x)", "comm.Send(x, 1)"])
def test_a_call_shows_that_the_wrong_data_was_communicated(call):
    failure = "cupy 13.3\nAssertionError: 7 elements differ\n"
    assert cause(f"{call}\n{failure}") == "missing-stream-sync"
    assert cause(failure) == "not-ucx"


def test_wrong_data_does_not_explain_a_touched_device_pointer():
    earlier = "without synchronizing: wrong result\n"
    assert cause(earlier + sample("h100-iallreduce.log")) == "gpu-op-unsupported"
    copy = "/lib/libuct.so.0(uct_mm_ep_am_short+0x9)"
    assert cause(earlier + crash(FORBIDDEN, copy)) == "memtype-misdetect"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("UCX_TLS = rc,sm", "rc,sm"),
        ("UCX_TLS: rc,sm", "rc,sm"),
        ("UCX_TLS : rc,sm", "rc,sm"),
        ("setenv UCX_TLS rc,sm", "rc,sm"),
        ('setenv("UCX_TLS","rc,sm")', "rc,sm"),
        ('{"UCX_TLS":"rc,sm"}', "rc,sm"),
        ('ENV["UCX_TLS"] = "rc,sm"', "rc,sm"),
        ("UCX_TLS=None", ""),
        ("UCX_TLS: unset", ""),
        ("UCX_TLS: not set", None),
        ("unsetenv UCX_TLS rc", None),
        ("# setenv UCX_TLS rc", None),
    ],
)
def test_a_setting_is_read_in_any_form(line, value):
    assert parse_settings(line).get("UCX_TLS") == value
    expected = "cuda-copy-missing" if value else "memtype-misdetect"
    assert cause(f"{line}\n{sample('h100-dlsym-ucx1.9.log')}") == expected


def test_a_bare_report_from_open_mpi_leans_to_mpi_unless_ucx_is_in_the_log():
    best = explain(OPEN_MPI_REPORT)[0]
    assert (best.id, best.confidence) == ("mpi-not-cuda-aware", "low")
    assert cause(f"using pml ucx\n{OPEN_MPI_REPORT}") == "memtype-misdetect"


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("uct_mm_iface_init", "shm-too-small"),
        ("MPIDU_Init_shm_alloc", "shm-too-small"),
        ("openShmSegment", "shm-too-small"),
        ("hashmap_insert", "not-ucx"),
    ],
)
def test_a_bus_error_without_a_reason_is_placed_by_its_frames(function, expected):
    text = (
        "Program received signal SIGBUS, Bus error.\n"
        f"#0  0x00007f0012345000 in {function} ()\n#1  0x0000000000401000 in main ()\n"
    )
    assert cause(text) == expected


def test_a_free_that_fails_is_a_teardown_fault_only_in_ucx():
    failure = "cuMemFreeHost(ptr) failed: invalid argument"
    assert cause(UCX.format(f"cuda_copy_md.c:5 UCX  ERROR {failure}")) == "cuda-teardown-order"
    assert cause(f"solver.cu:5 ERROR {failure}") == "not-ucx"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("osc_ucx_component.c:1 Error: setting inside component query failed", "no-fault"),
        ("mca_base_component_repository_open: unable to open mca_x: failed (ignored)", "no-fault"),
        ("osc_ucx_comm.c:1 Error: ucp_ep_flush failed", "unrecognised-failure"),
    ],
)
def test_an_open_mpi_components_complaint_is_not_the_applications(line, expected):
    assert cause(f"[n1:7] {line}\n") == expected


@pytest.mark.parametrize(
    "frame", ["I_MPI_memcpy_avx()  ???:0", "copy_cell()  /build/src/mpid/ch4/shm/cell.h:4"]
)
def test_an_mpi_frame_is_known_without_its_library(frame):
    assert cause(f"{crash(FORBIDDEN)} 1 0x00000000000a1b2c {frame}\n") == "mpi-not-cuda-aware"


def test_an_assertion_is_known_as_ucxs_without_its_prefix():
    assert cause("rc_ep.c:70  Assertion `ep != NULL' failed\n") == "unrecognised-failure"
    assert cause("app: grid.c:70: refine: Assertion `n > 0' failed.\n") == "not-ucx"


def test_open_mpis_refused_copy_is_a_warning_that_explains_no_failure():
    refused = "[n1:7] Read -1, expected 4096, errno = 1\n"
    best = explain(refused)[0]
    assert (best.id, best.severity) == ("container-namespace", "warning")
    assert "SYS_PTRACE" in best.next_step
    assert cause(refused + DEATHS[0]) == "not-ucx"


def test_running_out_of_gpu_memory_is_known_by_its_number():
    assert cause("cudaMalloc failed with error 2\n") == "pool-oom"
    assert cause("cudaMalloc failed with error 21\n") == "not-ucx"
    assert cause("CUDA error: 21\nCUDA error: 2\n") == "pool-oom"


def test_a_stream_of_another_context_is_a_context_fault_only_in_ucx():
    failure = "cuEventRecord(event, stream) failed: invalid resource handle"
    assert cause(UCX.format(f"cuda_ipc_ep.c:5 UCX  ERROR {failure}")) == "no-cuda-context"
    assert cause(f"solver.cu:5 ERROR {failure}") == "not-ucx"
