import random
import time

import pytest
from log_samples import SAMPLES, explain, sample, screen_for

from ucxdiag.errors import UserError
from ucxdiag.render.findings import render_findings_as_json

LINES = [line.encode() for name in SAMPLES for line in sample(name).splitlines()]


def mangled(numbers):
    start = numbers.randrange(len(LINES))
    lines = LINES[start : start + numbers.randrange(20)] + numbers.sample(LINES, 6)
    data = bytearray(b"\n".join(lines))
    for _ in range(numbers.randrange(12)):
        at = numbers.randrange(len(data) + 1)
        patch = numbers.choice([numbers.randbytes(3), b"", b"\n", b"9" * 5000, b"\x1b[", b"\r"])
        data[at : at + numbers.randrange(30)] = patch
    return bytes(data)


@pytest.mark.parametrize("seed", range(6))
def test_mangled_logs_get_an_answer_that_is_safe_to_print(seed):
    numbers = random.Random(seed)
    for _ in range(100):
        findings = explain(mangled(numbers))
        assert len({finding.id for finding in findings}) == len(findings) > 0
        assert screen_for(findings).replace("\n", "").isprintable()
        assert render_findings_as_json(findings)


@pytest.mark.parametrize("start", [b"", b"\x1f\x8b\x08", b"BZh9", b"\xfd7zXZ\x00", b"\xff\xfe"])
def test_random_bytes_are_refused(start):
    numbers = random.Random(7)
    for size in (300, 5000, 200_000):
        with pytest.raises(UserError):
            explain(start + numbers.randbytes(size))


@pytest.mark.parametrize(
    "unit",
    [
        *["a", " ", "0", "(", "[", "> ", "0: ", "\x1b[", "\x1b]", "/", "a.", "\\n", "#0 ", "1 "],
        *["#0 0x0000 in a (", " 0 0x000000000000 a(", "a( [0x", "[0x0] ", "a at /", "cuda "],
        *[
            "mpi not ",
            "transport 'a' ",
            "transports cuda ",
            "no a ",
            "ibv_create_cq ",
            "cuda_ipc.c",
        ],
        *["UCX_A=", "frame #0: ", "Assertion ", "error ", "rmm::", "0x000000000000 in ( "],
    ],
)
def test_no_repetition_makes_a_pattern_run_away(unit):
    # Lines differ, so that no answer is remembered. The ending lets every pattern be tried.
    ending = " [0x1 at #1 Unknown fail ("
    text = "\n".join(unit * (size // len(unit)) + ending for size in (900, 1100, 20_000))
    start = time.process_time()
    assert explain(text)
    assert time.process_time() - start < 2
