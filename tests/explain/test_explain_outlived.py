"""Complaints that a run outlives are no failure, and failures in a quiet voice are not health."""

import pytest
from log_samples import answer, explain

NO_MEMLOCK = (
    "[1700000000.1] [n1:7:0] ib_log.c:246 UCX ERROR mlx5_1: ibv_create_cq() failed: Cannot "
    "allocate memory. Please set max locked memory (ulimit -l) to 'unlimited' (current: 64 kB)\n"
)
UNKNOWN_ERROR = "[1700000000.1] [n1:7:0] odd.c:9 UCX ERROR the flux is not aligned\n"
RESULTS = "# bytes  microseconds\n4  1.25\n8  1.31\n"


def test_a_known_error_before_the_first_result_is_a_warning():
    assert answer(NO_MEMLOCK + RESULTS) == [("memlock-limit", "warning", "low")]


def test_an_unknown_error_before_the_first_result_is_quoted():
    (found,) = explain(UNKNOWN_ERROR + RESULTS)
    assert (found.id, found.confidence) == ("no-fault", "low") and "flux" in found.evidence[0]


@pytest.mark.parametrize(
    "log",
    [
        NO_MEMLOCK,
        RESULTS + NO_MEMLOCK + RESULTS,
        NO_MEMLOCK + RESULTS + NO_MEMLOCK,
        NO_MEMLOCK + RESULTS + "Aborted (core dumped)\n",
        NO_MEMLOCK + "00000000 00000000 00000000 00000000\n" * 4,
    ],
)
def test_any_other_error_is_a_failure(log):
    assert explain(log)[0].severity == "critical"


def test_the_second_line_of_a_note_is_no_complaint():
    note = "NOTE: This container has only the default amount of shared memory, which may be\n"
    second_line = "   insufficient for large models.\n"
    assert answer(note + second_line)[0][0] == "no-fault"
    assert explain("Loading.\n" + second_line)[0].severity == "critical"


@pytest.mark.parametrize(
    "line",
    [
        "(GTL DEBUG: 3) cuIpcOpenMemHandle: invalid argument, CUDA_ERROR_INVALID_VALUE, line no 1",
        "[n1:7] 3 more processes have sent help message help-mpi-common-cuda.txt / cuMemcpy failed",
    ],
)
def test_an_error_that_is_printed_as_a_notice_is_a_failure(line):
    assert explain(line)[0].severity == "critical"


def test_a_crash_below_frames_with_no_name_is_not_surely_the_applications():
    def log(unnamed):
        frames = [f"#{depth}  0x7f00000{depth}1000 in ???" for depth in range(unnamed)]
        own = [f"#{unnamed}  0x401000 in solve", f"#{unnamed + 1}  0x401100 in main"]
        return "\n".join(["Program received signal SIGSEGV: Segmentation fault", *frames, *own])

    assert answer(log(3))[0] == ("not-ucx", "critical", "medium")
    assert explain(log(7))[0].confidence == "low"


def test_a_driver_that_lacks_a_function_comes_before_what_mpi_does_about_it():
    log = "Error string: /usr/lib/libcuda.so.1: undefined symbol: cuMemPoolCreate\n"
    assert explain(log + "CUDA-aware support is disabled.\n")[0].id == "driver-too-old"
