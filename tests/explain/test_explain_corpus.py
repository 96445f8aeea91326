"""The tuning part of the corpus as regression tests, and the script that scores a folder."""

import runpy
from pathlib import Path

import pytest

SCORING = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "score-explain"))
CORPUS = Path(__file__).parent / "corpus"
KNOWN_MISSES = {"mpich-ci-bcast-list.log", "ucx-gtest-ec2.log"}


@pytest.fixture(scope="module")
def wrong():
    return [one for one in SCORING["explain_folder"](CORPUS / "tuning") if not one.is_right]


def test_no_log_that_was_right_goes_wrong(wrong):
    assert {one.file for one in wrong} <= KNOWN_MISSES


def test_no_wrong_answer_is_confident_or_calls_a_healthy_log_a_failure(wrong):
    for one in wrong:
        assert one.first.confidence != "high"
        assert one.labels != ["no-fault"] or one.first.severity != "critical"


def test_the_score_counts_misses_and_false_alarms(tmp_path, capsys):
    rows = ["file\tfinding"]
    for name, text, label in [
        ("calm.log", "step 1", "no-fault"),
        ("either.log", "KeyError: 'mesh'", "pool-oom|not-ucx"),
        ("alarm.log", "KeyError: 'mesh'", "no-fault"),
    ]:
        (tmp_path / name).write_text(text)
        rows.append(f"{name}\t{label}")
    (tmp_path / "index.tsv").write_text("\n".join(rows))
    SCORING["main"](tmp_path)
    assert {
        "alarm.log: not-ucx (critical, medium), labelled no-fault",
        "Right first, all logs: 2 of 3",
        "Right first, healthy logs: 1 of 2",
        "Healthy logs called a failure: 1",
    } <= set(capsys.readouterr().out.splitlines())
