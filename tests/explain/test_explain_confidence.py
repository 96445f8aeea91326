"""What kind of evidence earns more than low confidence, and what passes for no failure."""

import pytest
from log_samples import answer, cause, crash, explain, sample, screen_for

UCX = "[1700000000.000001] [n1:7:0]  file.c:1  UCX  {}\n"
NULL = "address not mapped to object at address 0x10"
FORBIDDEN = "invalid permissions for mapped object at address 0x7f20dde00000"
OWN_FRAMES = ("./app(refine+0x10)", "./app(main+0x10)")
PROGRESS = "step 1\nstep 2\nstep 3\n"


def verdict(text):
    best = explain(text)[0]
    return best.id, best.confidence


def test_a_symptom_with_several_causes_is_low_until_the_log_singles_one_out():
    touched = sample("h100-ptsz-ucx1.22.log")
    assert verdict(touched) == ("memtype-misdetect", "low")
    assert verdict(f"UCX_MEM_CUDA_HOOK_MODE=reloc\n{touched}") == ("memtype-misdetect", "medium")


def test_what_follows_an_unknown_error_may_be_its_aftermath():
    known = UCX.format("ERROR ibv_create_cq(cqe=256) failed: Invalid argument")
    unknown = UCX.format("ERROR the frobnicator is on strike")
    assert verdict(known + unknown) == ("rdma-device-unusable", "medium")
    assert verdict(unknown + known) == ("rdma-device-unusable", "low")


def test_cuda_shutting_down_after_a_death_is_its_aftermath():
    gone = UCX.format("ERROR cudaEventQuery() failed: driver shutting down")
    assert cause(gone) == "cuda-teardown-order"
    assert cause(f"KeyError: 'mesh'\n{gone}") == "not-ucx"


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        ("KeyError: 'mesh'", "medium"),
        (crash(NULL, *OWN_FRAMES), "medium"),
        ("RuntimeError: a worker went away", "low"),
        ("RuntimeError: a worker went away\nKeyError: 'worker 3'", "low"),
        ("Traceback (most recent call last):", "low"),
        ("ValueError: the UCX protocol is unknown", "low"),
        (crash(NULL, "/lib/libc.so.6(malloc+0x10)", *OWN_FRAMES), "low"),
        (crash(NULL) + " 1 0x000000000001de09 on_receive()  ???:0", "low"),
    ],
)
def test_the_application_is_blamed_with_confidence_only_on_positive_evidence(text, confidence):
    assert verdict(text) == ("not-ucx", confidence)


def test_a_crash_without_frames_does_not_clear_mpi():
    assert cause("mpirun noticed that rank 0 exited on signal 11 (Segmentation fault)") == (
        "unrecognised-failure"
    )


def test_a_crash_while_ucx_is_being_loaded_is_not_about_a_buffer():
    frames = ("/lib/libuct.so.0(+0x1f)", "/lib64/ld-linux-x86-64.so.2(+0x1f)")
    assert cause(crash(FORBIDDEN, *frames)) == "unrecognised-failure"


def test_a_warning_that_healthy_jobs_print_is_low_and_says_so():
    findings = explain(UCX.format("WARN  transport 'gdr_copy' is not available"))
    assert (findings[0].severity, findings[0].confidence) == ("warning", "low")
    assert "Not sure that this matters." in screen_for(findings)


@pytest.mark.parametrize(
    "line",
    [
        "not ok 3 halo exchange",
        "#   =   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES",
        "1/3 Test #1: halo ...***Timeout 1500.00 sec",
        "make: *** [Makefile:12: check] Error 1",
        "Test result: NOT PASSED",
        "The transfer got to error state.",
        "write: Transport endpoint is not connected",
        "result = CUDA_ERROR_INVALID_VALUE",
        "Timeout waiting for rank 3",
        'INFO: 10.0.0.1:3 - "POST /v1/completions HTTP/1.1" 500 Internal Server Error',
        "n1:12:34 [0] NCCL WARN Cuda failure 'invalid argument'",
        UCX.format("WARN  the frobnicator failed"),
    ],
)
def test_a_failure_in_words_that_no_rule_knows_is_still_a_failure(line):
    best = explain(f"starting\n{line}\n")[0]
    assert best.severity == "critical"
    assert best.evidence[0].startswith("job.log:2: ")


def test_a_complaint_is_a_failure_unless_the_run_is_seen_to_go_on():
    complaint = "cannot reach the key server\n"
    assert answer(complaint + "see the manual\n" * 5)[0][1] == "critical"
    for rest in (PROGRESS, "finished\n", "see the manual\n" * 40):
        assert answer(complaint + rest) == [("no-fault", "info", "low")]


def test_the_rest_of_a_notice_is_no_complaint():
    notice = sample("cpu-node-libcuda-notice.log").splitlines()[1:4]
    warning = [notice[0], "WARNING: the card is odd.", "Open MPI cannot use it.", notice[0], "bye"]
    assert cause("\n".join(warning)) == "no-fault"
    assert cause("\n".join([*notice, "libfoo.so: cannot be opened"])) == "no-fault"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("OMPI was not built with SLURM's PMI support", "srun-start-failed"),
        (
            UCX.format("ERROR no supported sockaddr auxiliary transports found"),
            "transport-unavailable",
        ),
        (
            "---> 17 import ucp\nImportError: libnuma.so.1: cannot open shared",
            "comm-library-missing",
        ),
        (crash(FORBIDDEN, "/lib/libucp.so.0(ucp_dt_iov_gather+0x1f)"), "gpu-noncontiguous"),
        (UCX.format("ERROR too many ep configurations: 64 (max: 64)"), "too-many-devices"),
    ],
)
def test_a_message_names_its_cause(text, expected):
    assert cause(text) == expected
