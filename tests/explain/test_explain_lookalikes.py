"""Messages that resemble one fault and mean another, or none."""

import pytest
from log_samples import answer, cause, explain

UCX = "[1700000000.000001] [n1:7:0]  sys.c:9 UCX  ERROR {}\n"
NO_CHUNK = UCX.format("Failed to allocate memory pool (name=mm_recv_desc) chunk: Out of memory")
GPU_JOB = "rank 0: sending CUDA buffers with MPI_Isend\n"


def shmget(flags, error):
    return UCX.format(
        f"shmget(size=8192 flags={flags}) for mm_recv_desc failed: {error}, "
        "please check shared memory limits by 'ipcs -l'"
    )


def test_refused_huge_pages_are_harmless_and_hide_nothing():
    refusal = shmget("0xfb0", "Operation not permitted")
    assert cause(refusal + "step 1\n") == "no-fault"
    assert cause(refusal + "KeyError: 'mesh'\n") == "not-ucx"
    assert cause(refusal + shmget("0x7b0", "No space left on device")) == "shm-too-small"
    assert cause(refusal + shmget("0x7b0", "Operation not permitted")) == "unrecognised-failure"


@pytest.mark.parametrize("error", ["Operation not permitted", "Permission denied"])
def test_refused_shared_memory_is_not_a_lack_of_space(error):
    findings = explain(shmget("0x7b0", error) + NO_CHUNK)
    assert [finding.id for finding in findings] == ["unrecognised-failure"]
    assert "permission" in findings[0].summary


@pytest.mark.parametrize(
    "line",
    [
        "Assertion failed in file src/mpi/romio/adio/common/ad_write_coll.c at line 88: size > 0",
        "Fatal error in PMPI_File_write_all: Other I/O error, error stack:",
        "[n1:7] *** MPI_ERR_NO_SUCH_FILE: no such file or directory",
    ],
)
def test_a_failure_in_mpi_io_is_not_ucx_unless_ucx_failed(line):
    assert cause(f"{line}\n") == "not-ucx"
    assert cause(UCX.format("something new") + line) == "unrecognised-failure"


@pytest.mark.parametrize(
    "words", ["{} of 4,096 cells are stale", "{}/512 entries were corrupted", "{} values are wrong"]
)
def test_a_count_of_bad_values_is_wrong_data_unless_it_is_zero(words):
    assert cause(GPU_JOB + words.format(12)) == "missing-stream-sync"
    assert cause(GPU_JOB + words.format(0)) == "no-fault"


def test_a_plug_in_that_open_mpi_does_without_is_a_warning_until_it_is_needed():
    ignored = (
        "[n1:7] mca_base_component_repository_open: unable to open mca_pml_ucx: libucp.so.0: "
        "cannot open shared object file: No such file or directory (ignored)\n"
    )
    assert answer(ignored + "step 1\n") == [("comm-library-missing", "warning", "medium")]
    assert cause(ignored + "KeyError: 'mesh'\n") == "not-ucx"
    refused = "[n1:7] PML ucx cannot be selected\n"
    assert answer(ignored + refused)[0][:2] == ("comm-library-missing", "critical")


@pytest.mark.parametrize(
    "line",
    [
        "Could not import mpi4py (No module named 'mpi4py'), so using one process",
        "WARNING [connector.py:52] no NIXL: libnixl.so: cannot open shared object file",
    ],
)
def test_a_library_that_the_program_does_without_is_not_why_it_fails_later(line):
    assert cause(f"{line}\nstep 1\nstep 2\nstep 3\n") == "no-fault"
    assert cause(f"{line}\nKeyError: 'mesh'\n") == "not-ucx"
    needed = "ImportError: libnixl.so: cannot open shared object file"
    assert answer(f"{line}\n{needed}\n")[0] == ("comm-library-missing", "critical", "high")
