"""What decides between causes that leave much the same evidence."""

import pytest
from log_samples import cause, explain, sample

from ucxdiag.explain import explain_text

MISDETECTED = sample("h100-dlsym-ucx1.9.log")
CAUGHT = "[n1:7:0:7] Caught signal 11 (Segmentation fault: {})\n"
FORBIDDEN = CAUGHT.format("invalid permissions for mapped object at address 0x7f20dde00000")
UCX = "[1700000000.000001] [n1:7:0]  file.c:1  UCX  {}\n"


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ("UCX_TLS=rc,sm", "cuda-copy-missing"),
        ("+ export UCX_TLS='^cuda'", "cuda-copy-missing"),
        ('declare -x UCX_TLS="tcp,cuda_ipc"', "cuda-copy-missing"),
        ("mpirun -x UCX_TLS=rc,cuda ./app", "memtype-misdetect"),
        ("UCX_TLS=^cuda_ipc", "memtype-misdetect"),
        ("UCX_TLS=sm\nUCX_TLS=all", "memtype-misdetect"),
        ("# export UCX_TLS=sm", "memtype-misdetect"),
        ("UCX_MEMTYPE_CACHE=n", "ucx-no-cuda"),
        ("UCX_MEMTYPE_CACHE=false", "memtype-misdetect"),
        ("# configured with: --prefix=/usr --without-cuda", "ucx-no-cuda"),
        (UCX.format("WARN  transports 'cuda_copy','cuda_ipc' are not available"), "ucx-no-cuda"),
        (UCX.format("WARN  transport 'gdr_copy' is not available, use cuda"), "memtype-misdetect"),
        (UCX.format("DEBUG dlopen('libuct_cuda_gdrcopy.so.0') failed"), "memtype-misdetect"),
        (UCX.format("ERROR cuCtxGetDevice() failed: invalid device context"), "no-cuda-context"),
    ],
)
def test_the_rest_of_the_log_says_why_ucx_touched_the_buffer(context, expected):
    assert cause(f"{context}\n{MISDETECTED}") == expected


def test_the_cache_is_not_offered_where_it_cannot_help():
    assert [finding.id for finding in explain(f"UCX_TLS=sm\n{MISDETECTED}")] == [
        "cuda-copy-missing"
    ]


def test_a_signal_without_frames_gives_candidates_and_no_certainty():
    findings = explain(FORBIDDEN)
    assert [finding.id for finding in findings[:2]] == ["memtype-misdetect", "mpi-not-cuda-aware"]
    assert findings[0].confidence == "low"


def test_a_forbidden_address_in_the_programs_own_code_is_not_ucx():
    frames = sample("application-segfault.log").split("\n", 2)[2]
    assert cause(FORBIDDEN + frames) == "not-ucx"


def test_a_stripped_handler_that_looks_like_ucx_code_is_set_aside():
    frames = (
        " 0 0x000000000004d212 ucs_event_set_fd_get()  ???:0\n"
        " 1 0x000000000003cae0 .annobin_sigaction.c()  sigaction.c:0\n"
        " 2 0x000000000016065c __memmove_avx_unaligned_erms()  :0\n"
        " 3 0x0000000000052aeb opal_convertor_pack()  ???:0\n"
    )
    assert cause(FORBIDDEN + frames) == "mpi-not-cuda-aware"


def test_a_handler_of_the_jvm_above_a_real_crash_is_no_clash():
    frames = (
        " 0  /lib/libucs.so.0(ucs_handle_error+0x73) [0x7fc4b1277ae3]\n"
        " 1  /jvm/libjvm.so(JVM_handle_linux_signal+0x14e) [0x7fc4af7b5cce]\n"
        " 2  /jvm/libjvm.so(+0xbba5e8) [0x7fc4af7a95e8]\n"
        " 3  /lib/libpthread.so.0(+0x12890) [0x7fc4b1042890]\n"
        " 4  /lib/libuct.so.0(uct_mm_ep_am_short+0x2a) [0x7fc4b09ed448]\n"
    )
    assert cause(FORBIDDEN + frames) == "memtype-misdetect"


def test_a_warning_does_not_explain_the_programs_own_crash():
    findings = explain(sample("misspelt-variable.log") + sample("application-segfault.log"))
    assert [finding.id for finding in findings] == ["not-ucx", "env-var-unused"]


def test_an_earlier_error_outranks_open_mpis_refusal():
    text = sample("create-cq-no-memory.log") + sample("pml-cannot-be-selected.log")
    assert cause(text) == "memlock-limit"


def test_of_two_stated_errors_the_first_is_the_cause():
    shm, oom = sample("dev-shm-full.log"), sample("dask-worker-restart.log")
    assert (cause(shm + oom), cause(oom + shm)) == ("shm-too-small", "pool-oom")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (UCX.format("ERROR process_vm_readv(pid=8) returned -1: Bad address"), "memtype-misdetect"),
        (UCX.format("ERROR KNEM create region failed: Bad address"), "memtype-misdetect"),
        ("CUDA-aware support is disabled.", "mpi-not-cuda-aware"),
        ("nixlBackendError: NIXL_ERR_BACKEND", "ucx-no-cuda"),
        (UCX.format("WARN  transport 'cuda' is not available") + "ERROR: no engine", "ucx-no-cuda"),
        (
            "signal (11): Segmentation fault\nmca_pml_ob1_send at /lib/libmpi.so (unknown line)",
            "unrecognised-failure",
        ),
        ("results written\nSegmentation fault (core dumped)", "exit-order-crash"),
        ("Fatal Python error: Segmentation fault\n  <no Python frame>", "exit-order-crash"),
        (
            "cuIpcOpenMemHandle: invalid argument\nFatal error in PMPI_Waitall: Invalid count",
            "ipc-gpu-isolation",
        ),
        ("CUDA-aware MPI check: FAILED\nthrough host: ok", "missing-stream-sync"),
        ("process_vm_readv: Bad address", "mpi-not-cuda-aware"),
        (UCX.format("ERROR process_vm_readv() -1: Operation not permitted"), "container-namespace"),
        ("[n1:7:0:7] Caught signal 7 (Bus error: nonexistent physical address)", "shm-too-small"),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", "not-ucx"),
        (UCX.format("ERROR endpoint 0x1: Connection reset by remote peer"), "unrecognised-failure"),
        (sample("dask-worker-restart.log").split("\n", 2)[2], "pool-oom"),
        (sample("mxnet-engine-at-exit.log").split("fault.\n")[1], "exit-order-crash"),
    ],
)
def test_a_few_lines_are_enough(text, expected):
    assert cause(text) == expected


@pytest.mark.parametrize(
    "line",
    [
        "srun: error: node1: task 3: Exited with exit code 1",
        "Segmentation fault (core dumped)",
        "Killed",
        "job.sh: line 4: solver: command not found",
        "./solver: error while loading shared libraries: libfoo.so.1",
        "ValueError: bad shape",
        "Traceback (most recent call last):",
        "forrtl: severe (29): file not found, unit 10",
        "STOP 1",
        "FAILED tests/test_halo.py::test_edges",
        "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2024-01-01 DUE TO TIME LIMIT ***",
        "application called MPI_Abort(MPI_COMM_WORLD, 1) - process 0",
        "could not open mesh.h5",
        "[n1:7:0:7] rc_ep.c:12  Assertion `count > 0' failed",
        "[n1:7:0:7] Caught signal 8 (Floating point exception: integer divide by zero)",
        UCX.format("ERROR something new went amiss"),
    ],
)
@pytest.mark.parametrize("before", ["", sample("leftover-request-warnings.log")])
def test_an_unknown_failure_is_never_no_fault(line, before):
    best = explain(f"{before}{line}\n")[0]
    assert best.id in ("not-ucx", "unrecognised-failure")
    assert best.severity == "critical"
    assert best.evidence


@pytest.mark.parametrize(
    "line",
    [
        "L2 error: 1.2e-07",
        "Error = 0.0031",
        "Tests run: 3, Failures: 0, Errors: 0",
        "12 passed, 0 failed in 3.1s",
        "rank 1 (GPU 1): 0 mismatches",
        "mesh has 120 hanging nodes",
        "task exited with code 0",
        "UCX_ERROR_SIGNALS=SIGILL,SIGSEGV,SIGBUS,SIGFPE",
        "UCX_TLS=sm,self",
        "could not find a restart file; starting afresh\nrun finished",
        "WARNING: There was an error initializing an OpenFabrics device.",
        "[n1:7] 1 more process has sent help message help-btl-openib.txt / error in device init",
        "========= Program hit CUDA_ERROR_INVALID_CONTEXT (error 201) due to cuCtxGetDevice.\n"
        "=========     Host Frame: [0x292640]\n=========     Host Frame:PMPI_Init [0x7a5f]\n"
        "========= ERROR SUMMARY: 2 errors",
        UCX.format("DEBUG failed to allocate 8 bytes from hugetlb: Out of memory"),
        UCX.format("DEBUG loaded /lib/libuct_cuda.so.0 [0x559dee913200]") * 2
        + "no active cuda primary context for memory allocation\nlo) failed: not supported",
    ],
)
def test_a_healthy_runs_chatter_is_no_fault(line):
    assert cause(f"step 1\n{line}\n") == "no-fault"


@pytest.mark.parametrize(
    ("ending", "evidence"),
    [
        ({"status": -11}, "SIGSEGV"),
        ({"status": 4}, "status 4"),
        ({"timed_out": True}, "time limit"),
    ],
)
@pytest.mark.parametrize("text", ["", "step 1\n", sample("misspelt-variable.log")])
def test_a_caller_can_say_that_a_silent_program_failed(text, ending, evidence):
    best = explain_text(text, **ending)[0]
    assert (best.id, best.severity) == ("unrecognised-failure", "critical")
    assert evidence in best.evidence[0]


def test_a_silent_success_is_no_fault():
    assert explain_text("", status=0)[0].id == "no-fault"


@pytest.mark.parametrize("name", ["__nss_passwd_lookup", "__nss_database_lookup"])
def test_memcpy_under_the_name_of_its_neighbour_in_a_stripped_libc(name):
    frames = (
        " 0 0x0000000000012980 __funlockfile()  ???:0\n"
        f" 1 0x000000000016c6c5 {name}()  ???:0\n"
        " 2 0x0000000000032543 ucp_dt_pack()  ???:0\n"
    )
    assert cause(FORBIDDEN + frames) == "memtype-misdetect"


def test_an_address_that_the_kernel_refuses_may_be_a_host_pointer_where_no_gpu_shows():
    refused = UCX.format("ERROR recv(fd=30) failed: Bad address")
    findings = explain(refused)
    assert findings[0].confidence == "low"
    assert "bad-buffer" in [finding.id for finding in findings[:2]]
    assert "bad-buffer" not in [found.id for found in explain(f"using CUDA device 0\n{refused}")]


def test_no_memory_to_register_a_buffer_may_be_the_gpus_window():
    refused = UCX.format("ERROR ibv_reg_mr(address=0x60ac00400) failed: Cannot allocate memory")
    refused += UCX.format(
        "ERROR failed to register address 0x60ac00400 length 4096 on md[5]=mlx5_0"
    )
    findings = explain(f"using CUDA device 0\n{refused}")
    assert [finding.id for finding in findings] == ["memlock-limit", "gpudirect-reg-failed"]


@pytest.mark.parametrize(
    "line",
    [
        "Cannot open UCX library: (null)",
        "ImportError: The mpi4jax GPU extensions could not be imported.",
    ],
)
def test_a_binding_says_in_its_own_words_that_it_cannot_load(line):
    assert cause(f"Traceback (most recent call last):\n{line}\n") == "comm-library-missing"
