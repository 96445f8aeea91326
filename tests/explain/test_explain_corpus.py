"""The logs on which the rules were tuned, as regression tests, and the script that scores them."""

import runpy
from pathlib import Path

import pytest
from log_samples import LOGS

SCORING = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "score-explain"))
KNOWN_MISSES = {
    "fedora-ctest-espresso.log",
    "julia-pencil-fft-four-gpus.log",
    "mpich-ci-bcast-list.log",
    "ucx-gtest-arm-ci.log",
    "ucx-gtest-ec2.log",
}
HEALTHY = "step 1"
WARNING = "parser.c:1 UCX  WARN  unused environment variable: UCX_TSL"
SURE = "Not enough memory to write total of 4096 bytes"
GUESS = "Caught signal 11 (Segmentation fault: invalid permissions for mapped object)"
UNKNOWN = "frob.c:1 UCX  ERROR the frobnicator is on strike"


@pytest.fixture(scope="module")
def corpus():
    return SCORING["explain_folder"](Path(__file__).parent / "corpus")


def test_no_log_that_was_right_goes_wrong(corpus):
    assert {one.row["file"] for one in corpus if not one.is_right} <= KNOWN_MISSES


def test_at_most_one_answer_in_twenty_misleads(corpus):
    for answers in (corpus, SCORING["explain_folder"](LOGS)):
        misleading = [one for one in answers if one.is_misleading]
        assert len(misleading) <= 0.05 * len(answers)
        assert [one for one in misleading if one.first.confidence == "high"] == []


def score(folder, rows, new_ids=()):
    index = ["file\tfinding\tmust_mention\toutcome"]
    for number, (text, *columns) in enumerate(rows):
        (folder / f"{number}.log").write_text(text)
        index.append("\t".join([f"{number}.log", *columns]))
    (folder / "index.tsv").write_text("\n".join(index))
    return SCORING["explain_folder"](folder, new_ids)


@pytest.mark.parametrize(
    ("text", "label", "outcome", "right", "misleading"),
    [
        (SURE, "pool-oom|shm-too-small", "", True, False),
        (SURE, "pool-oom", "", False, True),
        (SURE, "*", "", False, True),
        (SURE, "shm-too-small", "ran", True, True),
        (GUESS, "pool-oom", "", False, False),
        (GUESS, "no-fault", "", False, True),
        (UNKNOWN, "*", "failed", True, False),
        (UNKNOWN, "pool-oom", "", False, False),
        (UNKNOWN, "*", "ran", True, True),
        (HEALTHY, "no-fault", "ran", True, False),
        (HEALTHY, "*", "", False, True),
        (HEALTHY, "slow-path", "ran", False, True),
        (WARNING, "env-var-unused", "", True, False),
        (WARNING, "env-var-unused", "failed", True, True),
    ],
)
def test_what_counts_as_right_and_as_misleading(tmp_path, text, label, outcome, right, misleading):
    (answer,) = score(tmp_path, [(text, label, "-", outcome)])
    assert (answer.is_right, answer.is_misleading) == (right, misleading)


def test_a_new_id_is_right_only_for_a_cause_that_had_none_and_with_its_words(tmp_path):
    rows = [(SURE, "*", "/dev/shm"), (SURE, "*", "ulimit"), (SURE, "pool-oom", "/dev/shm")]
    answers = score(tmp_path, rows, {"shm-too-small"})
    assert [answer.is_right for answer in answers] == [True, False, False]


def test_an_outcome_that_is_misspelt_is_refused(tmp_path):
    with pytest.raises(SystemExit, match=r"not fail$"):
        score(tmp_path, [(SURE, "*", "-", "fail")])


def test_the_totals_keep_honest_ignorance_apart_from_named_causes(tmp_path, capsys):
    rows = [(HEALTHY, "no-fault"), (SURE, "shm-too-small"), (UNKNOWN, "*"), (SURE, "no-fault")]
    SCORING["print_score"](score(tmp_path, rows))
    assert {
        "3.log: shm-too-small (critical, high), labelled no-fault, misleading",
        "Right first, all logs: 3 of 4",
        "Of the right answers, 2 name the cause or find no fault.",
        "The other 1 say that the cause is unknown, where it had no id.",
        "Misleading: 1 of 4",
        "Of those, health and failure swapped: 1",
    } <= set(capsys.readouterr().out.splitlines())
