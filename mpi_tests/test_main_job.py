"""The three main commands on one real crash, on the stack that needs only pip and a C compiler."""

import json

import pytest
from matrix_support import MPIEXEC, SEND, matrix, only
from watch_support import line_of, on_both_ranks, places

pytestmark = pytest.mark.quick

#: The pip stack's UCX has no hook for this allocator.
CRASHING_JOB = [*MPIEXEC, "python", SEND, "vmm"]


def test_matrix_finds_the_crash_and_its_fix_cures_a_program(stack, tmp_path):
    run = matrix(stack, "pip", tmp_path, *only("driver", "vmm"))
    assert run.verdicts(site=True) == {"driver": "pass", "vmm": "segfault"}
    assert (run.status, run.report["findings"][0]["id"]) == (2, "memtype-misdetect")
    assert run.change == {"UCX_MEMTYPE_CACHE": "n"}

    with_fix = ["sh", "-ec", 'eval "$(ucxdiag recommend "$0")"; exec "$@"', run.path]
    cured = stack("pip", *with_fix, *CRASHING_JOB)
    assert cured.returncode == 0 and "ok" in cured.stdout.splitlines(), cured.stderr


def test_watch_names_the_line_that_sent_the_missed_buffer(watch, scene):
    result = watch("pip", *scene("pip", "missed"))
    assert (result["exit"], result["ids"], result["program_exit"]) == (2, ["memtype-misdetect"], 0)
    assert places(result) == on_both_ranks(line_of("checked"))


def test_explain_names_the_cause_from_the_jobs_output(stack, tmp_path):
    crashed = stack("pip", *CRASHING_JOB)
    assert crashed.returncode
    (tmp_path / "job.log").write_text(crashed.stdout + crashed.stderr)
    done = stack("pip", "ucxdiag", "explain", "--format", "json", tmp_path / "job.log")
    assert json.loads(done.stdout)["findings"][0]["id"] == "memtype-misdetect"
