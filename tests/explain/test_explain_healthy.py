"""Words of failure in the output of a run that did not fail."""

import pytest
from log_samples import cause

START = "rank 0 of 2: MPI is up, using CUDA device 0\n"
END = "step 98\nstep 99\nstep 100\ntotal time 12.5 s\n"

NOTHING_FAILED = [
    # A count of none, or a denial.
    "Validation errors: 0",
    '{"name": "halo", "failed": false, "error": null}',
    "Total failures 0",
    "0 oom-kill events",
    "0 uncorrectable ECC errors",
    "0 tests completed and failed residual checks",
    "100% tests passed, 0 tests failed out of 12",
    "========= ERROR SUMMARY: 0 errors",
    "No errors",
    # A measurement.
    "RelativeError: 1e-3",
    "L2 error: 3.1e-07",
    "converged with error 1.2e-8",
    "relative error at t=1.0 is 2.5e-4",
    "Rejected steps: 3",
    "CRITICAL TEMPERATURE = 647.1 K",
    # A solver's statistics.
    "Error test fails             = 12",
    "Number of nonlinear convergence failures = 1",
    "total number of nonlinear solve failures=2",
    # A setting.
    "UCX_LOG_LEVEL_TRIGGER=FATAL",
    "# syntax:    [FATAL|ERROR|WARN|DIAG|INFO]",
    "log_level: ERROR",
    "verbosity = FATAL",
    "NCCL_DEBUG=WARN UCX_LOG_LEVEL=ERROR",
    "abort if no progress for 600 s",
    "./solver --abort-on-error --timeout=60",
    # A check that passed or did not run.
    "stale data check: ok",
    "Expected 42, got 42",
    "expected 1.0, got 0.99999 ... OK",
    "test_segfault_is_reported PASSED [ 40%]",
    "test_abort.py::test_out_of_memory SKIPPED (needs 2 GPUs)",
    "No GPU could be found, 3 tests skipped",
    "OK (skipped=2, expected failures=1)",
    # A description or a quotation.
    "# If non-empty, send mail notification for fatal errors.",
    "Vulnerability Tsx async abort:   Mitigation; TSX disabled",
    "Vulnerability Mmio stale data:   Not affected",
    'MCA opal base: parameter "opal_signal" (type: string)\n  Display a stack trace and abort.',
    "mca:opal:base:param:opal_signal:help:Display a stack trace and abort.",
    "mca:orte:base:param:orte_abort:help:Abort if any process returns a non-zero exit status",
    "#   error handling: peer failure, ep_check, keepalive",
    'GROMACS reminds you: "Failure is always an option" (Anon)',
    # A complaint that says how the program copes.
    "Failed to pin the staging buffer, falling back to pageable memory",
    "slurmstepd: error: couldn't chdir to `/u': No such file or directory: going to /tmp instead",
    "ERROR: ld.so: object 'x.so' from LD_PRELOAD cannot be preloaded (no such file): ignored.",
    "Error: CUDA-aware MPI is not available, falling back to host buffers",
    "libfabric:1:core:ofi_reg_dl_prov():675<warn> libucp.so.0: cannot open shared object file",
    # Preparing for a failure.
    "trapFpe: Floating point exception trapping enabled (FOAM_SIGFPE).",
    "segfault handler installed",
    "may use a dynamic buffer, which will fail with some backends",
    "Installing handlers for SIGSEGV and SIGABRT",
    # A level below error.
    "INFO 12-01 10:00:00 [engine.py:211] Aborted request cmpl-17.",
    "2025-01-02 10:00:00.123456: W tensorflow/dso_loader.cc:64] Could not load dynamic library "
    "'libcudart.so.11.0'; dlerror: libcudart.so.11.0: cannot open shared object file",
]
COPED_WITH = [
    "bash: module: command not found",
    "[n1:77] PMIX ERROR: ERROR in file gds_ds12_lock_pthread.c at line 168",
    "hwloc/linux: failed to find sysfs cpu topology directory, aborting linux discovery.",
]
FAILED = [
    "Validation errors: 3",
    "Total failures 2",
    "[mpiexec@n1] match_arg (hydra_arg.c:91): unrecognized argument x",
    "This test requires exactly two processes",
    "# FAIL:  2",
    "# A fatal error has been detected by the Java Runtime Environment:",
    "FAILED (failures=1, expected failures=1)",
    "1 uncorrectable ECC error encountered",
    "Expected 42, got 41",
    "CRITICAL: lost the mesh",
    "test_halo FAILED [ 40%]",
    "3 failed, 9 passed",
    "2 failed, 3 passed, 1 skipped",
    "RuntimeError: status is not ok",
    "ValueError: 3",
    "Aborted (core dumped)",
    "segfault in handler",
    "bash: ./solver: command not found",
]


@pytest.mark.parametrize("line", NOTHING_FAILED)
@pytest.mark.parametrize("rest", ["", END], ids=["last", "midway"])
def test_a_word_of_failure_outside_a_complaint_is_no_failure(line, rest):
    assert cause(f"{START}{line}\n{rest}") == "no-fault"


@pytest.mark.parametrize("line", COPED_WITH)
def test_a_complaint_that_the_run_outlives_is_no_failure(line):
    assert cause(f"{START}{line}\n{END}") == "no-fault"


def test_a_match_does_not_hide_a_later_mismatch():
    assert cause(f"{START}Expected 42, got 42\nExpected 42, got 41\n") != "no-fault"


@pytest.mark.parametrize("line", FAILED)
def test_the_same_words_in_a_complaint_are_a_failure(line):
    assert cause(f"{START}{line}\n") != "no-fault"
