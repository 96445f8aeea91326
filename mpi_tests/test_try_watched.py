"""What `ucxdiag try` concludes from what it sees inside the ranks."""

import json
import shlex

import pytest
from matrix_support import MPIEXEC, NEW, OLD, RECENT
from watch_support import line_of, on_both_ranks, places

CACHE_OFF = {"UCX_MEMTYPE_CACHE": "n"}


@pytest.fixture
def attempt(stack, tmp_path):
    def run(name, *command, options=()):
        words = ["ucxdiag", "try", "--format", "json", *options, "--", *command]
        done = stack(name, *words, cwd=tmp_path)
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        ids = [finding["id"] for finding in result["findings"]]
        return result | {"exit": done.returncode, "ids": ids, "started": done.stderr.count("run ")}

    return run


def test_a_hidden_crash_is_seen_named_and_cured_in_eight_runs(attempt, scene):
    script = f"{shlex.join(scene(RECENT, 'several'))} >run.out 2>&1; echo done"
    result = attempt(RECENT, "sh", "-c", script)
    assert (result["exit"], result["ids"], result["started"]) == (2, ["memtype-misdetect"], 8)
    assert result["recommendation"]["set"] == CACHE_OFF and result["guard"] is None
    assert result["recommendation"]["confirmation"]["witnessed"]
    assert places(result) == on_both_ranks(*map(line_of, ("often", "beside", "afresh", "pitched")))


def test_a_cure_that_leaves_a_second_failure_is_none(attempt, scene):
    script = f"{shlex.join(scene(RECENT, 'missed'))} && kill -SEGV $$"
    result = attempt(RECENT, "sh", "-c", script)
    assert (result["ids"][0], result["recommendation"]) == ("memtype-misdetect", None)


@pytest.mark.alone
def test_the_guard_is_offered_beside_the_fix_with_both_costs(attempt, scene):
    result = attempt(RECENT, *scene(RECENT, "missed"), options=["--guard"])
    assert result["recommendation"]["set"] == CACHE_OFF and result["guard"]["verified"]
    *_, cache_off, guarded = result["runs"]
    assert guarded["settings"] == {"LD_PRELOAD": result["guard"]["library"]}
    assert 0 < guarded["detection_ns"] < cache_off["detection_ns"]


def test_the_guard_is_not_vouched_for_where_it_was_not_needed(attempt, scene):
    result = attempt(RECENT, *scene(RECENT, "host-const"), options=["--guard"])
    assert not result["guard"]["verified"] and "not tried" in result["guard"]["summary"]


def test_a_command_that_cannot_be_run_twice(attempt, scene):
    script = f"set -e; mkdir results; {shlex.join(scene(RECENT, 'missed'))}"
    result = attempt(RECENT, "sh", "-c", script)
    assert (result["ids"], result["recommendation"]) == (
        ["memtype-misdetect", "not-repeatable"],
        None,
    )
    assert "this command cannot be run twice" in result["summary"] and result["started"] == 4


@pytest.mark.parametrize("name", [OLD, RECENT])
def test_a_setting_that_a_sourced_file_overrides(attempt, scene, name, tmp_path):
    (tmp_path / "site.env").write_text("export UCX_MEMTYPE_CACHE=y\n")
    wrapper = [*MPIEXEC, "sh", "-c", '. ./site.env; exec "$@"', "sh"]
    result = attempt(name, *scene(name, "missed", launcher=wrapper))
    assert result["ids"] == ["memtype-misdetect", "setting-overridden"]
    assert "read UCX_MEMTYPE_CACHE=y" in result["findings"][1]["evidence"][0]


@pytest.mark.parametrize("which", ["host-const", "host-overrun", "gpu-freed"])
def test_a_bad_buffer_takes_one_run(attempt, scene, which):
    result = attempt(RECENT, *scene(RECENT, which))
    assert (result["ids"], result["recommendation"], result["started"]) == (["bad-buffer"], None, 1)
    assert line_of(which) in result["findings"][0]["evidence"][0]


@pytest.mark.alone
def test_a_threshold_that_hides_a_deadlock_is_no_cure(attempt, scene):
    options = ["--vary", "UCX_RNDV_THRESH=inf", "--timeout", "4"]
    result = attempt(RECENT, *scene(RECENT, "host-deadlock"), options=options)
    assert (result["ids"], result["recommendation"]) == (
        ["send-deadlock", "cure-hides-deadlock"],
        None,
    )
    assert [(trace["rank"], trace["call"], trace["at"][0]) for trace in result["stacks"]] == [
        (rank, "MPI_Send", line_of("host-deadlock")) for rank in (0, 1)
    ]


def test_no_setting_is_offered_for_a_use_after_free(attempt, scene):
    result = attempt(NEW, *scene(NEW, "freed-large"))
    assert (result["ids"], result["recommendation"], len(result["runs"])) == (
        ["buffer-in-use"],
        None,
        1,
    )


def test_a_receive_with_room_to_spare_does_not_hide_the_cure(attempt, scene):
    result = attempt(RECENT, *scene(RECENT, "roomy-then-missed"))
    assert result["ids"] == ["memtype-misdetect"] and result["recommendation"]["verified"]
