"""Long logs are sampled, which must lose nothing that matters."""

import json
import random
import string
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies
from log_samples import SAMPLES, explain, line_numbers, sample

from ucxdiag.explain import explain_output, sampling
from ucxdiag.explain.decoding import BLOCK_SIZE
from ucxdiag.explain.keywords import find_keyword_lines
from ucxdiag.explain.knowledge import MESSAGES

RULE = "~" * 999 + "\n"
PADDING = RULE * (3 * BLOCK_SIZE // len(RULE))


@pytest.fixture(autouse=True)
def sample_even_short_logs(monkeypatch):
    monkeypatch.setattr("ucxdiag.explain._MAX_BYTES_READ_WHOLE", 0)


def aftermath(count):
    numbers = random.Random(1)
    return "".join(
        f"[17{numbers.randrange(10**8):08}.000001] [n{n}:{numbers.randrange(10**5)}:0] ep.c:1 UCX  "
        f"ERROR ep {numbers.getrandbits(48):#x}: Connection reset by remote peer\n"
        for n in range(count)
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_is_found_across_a_block_boundary_deep_in_a_log(name):
    alone = explain(sample(name))[0]
    buried = explain(PADDING + sample(name) + PADDING)[0]
    assert buried.id == alone.id
    assert line_numbers(buried) == [n + PADDING.count("\n") for n in line_numbers(alone)]


@pytest.mark.parametrize("name", ["h100-dlsym-ucx1.9.log", "dev-shm-full.log"])
@pytest.mark.parametrize("line_break", ["\n", " "])
def test_the_cause_is_found_among_errors_that_all_differ(name, line_break):
    text = aftermath(8000) + sample(name) + aftermath(4000)
    assert explain(text.replace("\n", line_break))[0].id == SAMPLES[name]["finding"]


@pytest.mark.parametrize("name", [*MESSAGES.errors, *MESSAGES.warnings])
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(data=strategies.data())
def test_every_sign_has_a_keyword(name, data):
    for pattern in (MESSAGES.errors | MESSAGES.warnings)[name]:
        text = data.draw(strategies.from_regex(pattern, alphabet=string.printable))
        assert find_keyword_lines(text.encode(), set()), pattern


@pytest.mark.parametrize("name", ["h100-dlsym-ucx1.9.log", "dev-shm-full.log"])
def test_the_cause_is_found_after_varied_text_has_used_up_the_allowance(name, monkeypatch):
    monkeypatch.setattr(sampling, "_ALLOWANCE", 5000)
    words = ["device", "stream", "free", "memory", "space", "rank", "pool", "remote", "of", "the"]
    choices = random.Random(3).choices
    prose = "".join(" ".join(choices(words, k=12)) + "\n" for _ in range(4000))
    assert explain(PADDING + prose + sample(name) + PADDING)[0].id == SAMPLES[name]["finding"]


def test_one_failure_among_like_successes_is_found():
    successes = "task 17 exited with code 0\n" * 15_000
    best = explain(f"{successes}task 18 exited with code 1\n{successes}")[0]
    assert line_numbers(best) == [15_001]


def test_captured_output_is_read_from_a_file_whatever_it_holds(tmp_path):
    path = tmp_path / "output"
    path.write_bytes(random.Random(2).randbytes(50_000) + sample("dev-shm-full.log").encode())
    assert explain_output(path, status=1).findings[0].id == "shm-too-small"


@pytest.mark.parametrize(("text", "quoted"), [("step 1\n", False), ("ValueError: no\n", True)])
def test_the_caller_learns_whether_a_finding_quotes_the_output(text, quoted, tmp_path):
    (tmp_path / "output").write_text(text)
    findings, quoting_output = explain_output(tmp_path / "output", status=1)
    assert findings[0].evidence
    assert (findings[0].id in quoting_output) == quoted


def test_memory_stays_small_on_a_line_larger_than_the_limit():
    bench = Path(__file__).parents[2] / "scripts" / "bench-explain"
    command = [sys.executable, bench, "--megabytes", "220", "one-line"]
    *_, memory, answer = subprocess.run(command, capture_output=True, text=True).stdout.split()
    assert answer == "memtype-misdetect"
    assert int(memory) < 200


def varied_prose(size):
    words = ["device", "stream", "free", "memory", "space", "rank", "pool", "remote", "of", "the"]
    choices = random.Random(4).choices
    return "".join(" ".join(choices(words, k=12)) + "\n" for _ in range(size // 68))


@pytest.mark.slow
def test_a_log_of_two_megabytes_is_read_whole(cli, tmp_path, monkeypatch):
    monkeypatch.undo()
    prose = varied_prose(1_000_000)
    (tmp_path / "log").write_text(prose + sample("host-oom-kill.log") + prose)
    (best, *_) = json.loads(cli("explain", "--format", "json", tmp_path / "log").out)["findings"]
    assert best["id"] == explain(sample("host-oom-kill.log"))[0].id != "no-fault"
    assert int(best["evidence"][0].split(":")[1]) > prose.count("\n")


@pytest.mark.parametrize(
    ("middle", "status"),
    [(varied_prose(300_000), 3), ("rank 1: step 7\n" * 20_000, 0)],
    ids=["varied", "repetitive"],
)
def test_no_fault_is_not_claimed_for_a_part_that_was_skipped(
    middle, status, cli, tmp_path, monkeypatch
):
    monkeypatch.setattr(sampling, "_ALLOWANCE", 5000)
    (tmp_path / "log").write_text(PADDING + middle + PADDING)
    done = cli("explain", tmp_path / "log")
    assert (done.status, "too long and varied" in done.err) == (status, bool(status))
