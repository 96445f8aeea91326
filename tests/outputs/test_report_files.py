import bz2
import codecs
import gzip
import json
import lzma
import os
import stat
import subprocess
import sys
import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import MINIMAL, examples, saying, with_fix

from ucxdiag.cli.main import run
from ucxdiag.cli.report import FORMATS
from ucxdiag.errors import UserError
from ucxdiag.files.report_file import encode_json, read_report
from ucxdiag.files.writing import check_writable, write_atomic

CLEAN = encode_json(with_fix(summary="Prüfung")).decode()


def read(folder, content):
    path = folder / "site.json"
    if not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    path.write_bytes(content)
    return read_report(path)


def refusal(folder, content):
    with pytest.raises(UserError, match=r"site\.json:? ") as caught:
        read(folder, content)
    return str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_make_no_difference(encoding, newline, tmp_path):
    saved = CLEAN.replace("\n", newline).encode(encoding)
    assert read(tmp_path, saved) == with_fix(summary="Prüfung")


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_report_is_the_same_report(compress, tmp_path):
    assert read(tmp_path, compress(CLEAN.encode())) == with_fix(summary="Prüfung")


def test_fields_from_a_later_release_are_ignored(tmp_path):
    document = json.loads(CLEAN)
    for table in (document, document["plan"], document["cells"][0], document["stack"]["ucx"]):
        table["novelty"] = {"a": [1]}
    assert read(tmp_path, document) == read(tmp_path, CLEAN)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "hosts"])
@pytest.mark.parametrize("flags", [[], ["--redact"]])
def test_a_minimal_report_renders(name, flags, cli, tmp_path):
    (tmp_path / "r.json").write_text(json.dumps(MINIMAL))
    result = cli("report", tmp_path / "r.json", "-f", name, *flags)
    assert (result.status, result.err) == (0, "")
    assert "segfault" in result.out.lower()


def test_a_minimal_reports_settings_get_a_column_of_their_own(tmp_path):
    assert [cell.column for cell in read(tmp_path, MINIMAL).cells] == [
        "site",
        "UCX_MEMTYPE_CACHE=n",
    ]


def test_bytes_that_are_not_text_survive(tmp_path):
    made = saying(os.fsdecode(b"caf\xe9"))
    assert read(tmp_path, encode_json(made)).summary == made.summary


def test_a_report_cut_anywhere_is_called_truncated(tmp_path):
    whole = CLEAN.rstrip().encode()
    for length in range(1, len(whole), 3):
        assert "truncated" in refusal(tmp_path, whole[:length])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"schema_version": 1', '"schema_version": 2', "schema_version: 2 is newer"),
        ('"schema_version": 1', '"schema_version": "1"', "schema_version: expected a whole number"),
        ('"schema_version": 1,', "", "not a report"),
        ('"segfault"', '"segfalt"', "'segfalt' - at `$.cells[1].verdict`"),
        ('"complete": true', '"complete": "yes"', "Expected `bool`, got `str` - at `$.complete`"),
        ('"complete": true', '"complete": no', "not valid JSON: Expecting value: line 4 column 14"),
        ('"complete": true,', "", "missing required field `complete`"),
        ('"complete": true', '"complete": true, "complete": false', "'complete' appears twice"),
        ('CACHE": "n"', 'CACHE": false', "recommendation.set"),
        ('"seconds": 0.0', '"seconds": NaN', "Expected `float`, got `str` - at `$.seconds`"),
        ("mpi/driver/", "mpi/driver-dlsym/", "cells[1].id: duplicate id"),
    ],
)
def test_mistakes_name_the_place_and_the_cause(old, new, message, tmp_path):
    assert old in CLEAN
    assert message in refusal(tmp_path, CLEAN.replace(old, new, 1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (codecs.BOM_UTF8, "empty"),
        (b"CRITICAL: no-go\n", "not a report"),
        (b"[]", "not a report"),
        (b"[" * 100_000, "recursion depth"),
        (b"\x1f\x8b\x08\x00", "cut short"),
        (CLEAN.encode().replace(b"mpi", bytes(3)), "NUL bytes"),
        (json.dumps(MINIMAL).encode("utf-16-le"), "save it as UTF-8"),
        (CLEAN.encode("latin-1"), "line 6: byte 0xfc is not UTF-8"),
        (CLEAN.encode() * 2, "text follows the end"),
    ],
    ids=lambda value: value[:12],
)
def test_other_files_are_refused(content, message, tmp_path):
    assert message in refusal(tmp_path, content)


@examples(80)
@given(data=st.data())
def test_a_report_with_one_odd_value_is_refused_or_rendered(data, tmp_path_factory):
    document = json.loads(CLEAN)
    parent, key = None, None
    value = document
    while isinstance(value, dict | list) and value:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        parent, key = value, data.draw(st.sampled_from(keys))
        value = parent[key]
    parent[key] = data.draw(st.sampled_from([None, -1, 1e308, 2**70, "", "\udc80", [], {}, [[]]]))
    folder = tmp_path_factory.getbasetemp()
    try:
        read(folder, document)
    except UserError:
        return
    name = data.draw(st.sampled_from(FORMATS))
    arguments = [folder / "site.json", "-f", name, "--redact", "-o", folder / "odd"]
    assert run(["report", *map(str, arguments)]) == 0


def test_a_file_over_the_limit_is_refused_without_being_read(tmp_path):
    with open(tmp_path / "big.json", "wb") as stream:
        stream.truncate((1 << 30) + 1)
    started = time.process_time()
    with pytest.raises(UserError, match=r"big\.json: larger than 1 GiB"):
        read_report(tmp_path / "big.json")
    assert time.process_time() - started < 0.2


def test_too_many_cells_are_refused(tmp_path):
    assert "limit is 100,000 cells" in refusal(tmp_path, {**MINIMAL, "cells": [{}] * 100_001})


def test_a_report_can_come_from_a_pipe_and_go_to_an_appended_log(tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as stream:
        command = [sys.executable, "-m", "ucxdiag", "report", "-", "-o", "/dev/stdout"]
        subprocess.run(command, input=CLEAN.encode(), stdout=stream, check=True)
    assert log.read_text().startswith("earlier\nucxdiag tested")


def test_writing_keeps_the_mode_and_the_link(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    check_writable(link)
    assert target.read_text() == "old"
    write_atomic(link, b"new")
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)
    assert link.is_symlink()
    assert sorted(os.listdir(tmp_path)) == ["link", "target"]


def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path):
    (tmp_path / "r.json").write_text(CLEAN)
    (tmp_path / "out").write_text("old")
    script = 'ulimit -f 1; exec "$0" -B -m ucxdiag report r.json -f html -o out'
    done = subprocess.run(["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (3, b"ucxdiag: cannot write out: File too large\n")
    assert (tmp_path / "out").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["out", "r.json"]


@pytest.mark.parametrize(("name", "cause"), [(".", "a directory"), ("no/r.json", "no directory")])
def test_an_unwritable_place_is_found_beforehand(name, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        check_writable(tmp_path / name)


def test_the_report_being_read_is_never_overwritten(cli, tmp_path):
    result = cli("report", with_fix(), "-o", tmp_path / "report1.json")
    assert result.status == 3
    assert msgspec.json.decode((tmp_path / "report1.json").read_bytes())["status"] == "critical"
