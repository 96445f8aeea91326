"""What `ucxdiag try` concludes about a program that has a race."""

import json

from matrix_support import PROGRAMS, RECENT
from test_watch_races import SCENES, marked_races, reported_races


def run_try(stack, folder, *words):
    done = stack(RECENT, "ucxdiag", "try", "--format", "json", *words, cwd=folder)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    ids = [finding["id"] for finding in result["findings"]]
    return result | {"exit": done.returncode, "ids": ids}


def test_a_setting_that_hides_a_race_is_not_recommended(stack, scene, tmp_path):
    source = PROGRAMS / "race_wrong_data.c"
    command = scene(RECENT, "gpu", source=source)
    result = run_try(stack, tmp_path, "--vary", "UCX_RNDV_THRESH=inf", "--", *command)
    assert (result["exit"], result["ids"]) == (2, ["missing-stream-sync"])
    assert result["recommendation"] is None
    assert "It passed with UCX_RNDV_THRESH=inf." in result["summary"]
    assert reported_races(result) == marked_races(source)


def test_a_race_in_a_program_that_passes_is_a_warning(stack, scene, tmp_path):
    result = run_try(stack, tmp_path, "--", *scene(RECENT, "early", source=SCENES))
    assert (result["exit"], result["ids"]) == (1, ["missing-stream-sync"])
    assert result["recommendation"] is None
    assert reported_races(result) == marked_races(SCENES)


def test_a_program_that_passes_with_a_persistent_kernel_is_ok(stack, scene, tmp_path):
    result = run_try(stack, tmp_path, "--", *scene(RECENT, "persistent", source=SCENES))
    assert (result["exit"], result["ids"]) == (0, ["no-fault", "races-not-checked"])
    assert result["findings"][1]["severity"] == "info"
