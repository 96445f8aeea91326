"""However a log was labelled, saved or pasted, the answer is the same."""

import bz2
import gzip
import lzma
from itertools import chain, zip_longest

import pytest
from log_samples import SAMPLES, answer, explain, line_numbers, sample


def each_line(template):
    return lambda text: "".join(f"{template.format(line)}\n" for line in text.splitlines())


def twice(first, second):
    return each_line(f"{first}{{0}}\n{second}{{0}}")


FORMS = {
    "srun": each_line(" 12: {}"),
    "tag-output": each_line("[1,3]<stderr>:{}"),
    "open-mpi-5-tag": each_line("[Tue Mar  5 08:12:40 2024][prterun-n1-77@1,0]<stderr>: {}"),
    "timestamp-output": each_line("Tue Mar  5 08:12:40 2024[1,0]<stdout>:{}"),
    "hydra": each_line("[3] {}"),
    "torchrun": each_line("[rank3]: {}"),
    "iso-time": each_line("2024-03-05T08:12:40.1234567Z {}"),
    "bracketed-time": each_line("[2024-03-05 08:12:40,123] {}"),
    "ts": each_line("Mar 05 08:12:40 {}"),
    "pdsh": each_line("node07: {}"),
    "time-and-srun": each_line("08:12:40 3: {}"),
    "two-labelled-ranks": twice("0: ", "1: "),
    "two-unlabelled-ranks": twice("", ""),
    "colour": each_line("\x1b[1;31m{}\x1b[0m"),
    "coloured-words": lambda text: text.replace(" ", "\x1b[0m \x1b[33m"),
    "quoted": each_line("> > {}"),
    "indented": each_line("    {}"),
    "fenced": lambda text: f"Hello, here is my output:\n\n```text\n{text}```\nThanks!\n",
    "no-break-spaces": lambda text: text.replace(" ", "\u00a0"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no-final-newline": str.rstrip,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be-no-bom": lambda text: text.encode("utf-16-be"),
    "utf-16-le-no-bom": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32-be": lambda text: f"\ufeff{text}".encode("utf-32-be"),
    "utf-16-appended": lambda text: b"starting\n" + text.encode("utf-16"),
    "stray-bytes": lambda text: b"\xff\0\x80\n" + text.encode().replace(b"\n", b"\xe9\0\n"),
    "hole-in-file": lambda text: bytes(200_000) + text.encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip-of-utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "bzip2": lambda text: bz2.compress(text.encode(), 1),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
}


@pytest.fixture(scope="module")
def plain_answers():
    return {name: answer(sample(name)) for name in SAMPLES}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_does_not_change_the_answer(form, plain_answers):
    assert {name: answer(FORMS[form](sample(name))) for name in SAMPLES} == plain_answers


@pytest.mark.parametrize("form", ["srun", "colour", "crlf", "utf-16", "gzip"])
def test_line_numbers_are_the_files_own(form):
    assert line_numbers(explain(FORMS[form](sample("h100-dlsym-ucx1.9.log")))[0]) == [1, 6, 7]


@pytest.mark.parametrize("labels", [("0: ", "1: "), ("", "")])
def test_different_backtraces_of_interleaved_ranks_stay_apart(labels):
    first = each_line(labels[0] + "{}")(sample("h100-dlsym-ucx1.9.log")).splitlines()
    second = each_line(labels[1] + "{}")(sample("application-segfault.log")).splitlines()[1:]
    mixed = "\n".join(chain.from_iterable(zip_longest(first, second, fillvalue="")))
    best = explain(mixed)[0]
    assert best.id == "memtype-misdetect"
    assert not any("flow" in item for item in best.evidence)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("start", ["", "[", "0: ", "错误信息如下\n"])
def test_evidence_is_quoted_alike_in_every_encoding(encoding, start):
    text = f"{start}ValueError: Prüfung 错误\n"
    assert explain(text.encode(encoding)) == explain(text)
    assert explain(text)[0].evidence[0].endswith("Prüfung 错误")


@pytest.mark.parametrize("junk", [b"\0", b"a\0", b"\0\0\0", bytes(1001), b"\xe9"])
def test_junk_before_a_short_log_is_not_taken_for_an_encoding(junk):
    assert answer(junk + b" Segmentation fault\n") == answer("Segmentation fault\n")
