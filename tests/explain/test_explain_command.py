import gzip
import io
import json
import random
import shutil
import struct
import sys
import zlib
from pathlib import Path

import pytest
from log_samples import LOGS, sample
from support import rows_labelled, verdict_line


@pytest.fixture
def command(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        return cli("explain", *arguments)

    return invoke


@pytest.mark.parametrize(
    ("name", "status", "heading"),
    [
        ("leftover-request-warnings.log", 0, "INFO: no-fault"),
        ("misspelt-variable.log", 1, "WARNING: env-var-unused"),
        ("hooks-not-installed.log", 1, "WARNING: mem-hooks-unavailable"),
        ("application-segfault.log", 2, "CRITICAL: not-ucx"),
        ("h100-dlsym-ucx1.9.log", 2, "CRITICAL: memtype-misdetect"),
    ],
)
def test_exit_status_and_heading(command, name, status, heading):
    actual, out, err = command(LOGS / name)
    assert (actual, err) == (status, "")
    assert f"\n{heading}" in out
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize("arguments", [[], ["-"]])
def test_compressed_standard_input(command, arguments):
    data = gzip.compress(sample("dev-shm-full.log").encode())
    status, out, _ = command(*arguments, "--format", "JSON", stdin=data)
    best = json.loads(out)["findings"][0]
    assert (status, best["id"]) == (2, "shm-too-small")
    assert best["evidence"][0].startswith("stdin:1: ")


def test_the_files_of_one_job_are_read_together(command, tmp_path):
    (tmp_path / "job.out").write_text("starting\nUCX_TLS=sm,self\n")
    (tmp_path / "job.err").write_text(sample("h100-ptsz-ucx1.22.log"))
    (tmp_path / "rank1.err").touch()
    _, out, _ = command("job.err", "rank1.err", "job.out")
    assert verdict_line(out).startswith("CRITICAL: cuda-copy-missing")
    assert "job.out:2: UCX_TLS=sm,self" in out
    assert "job.err:2: " in out


def test_an_ambiguous_log_says_not_sure(command):
    _, out, _ = command(stdin=sample("h100-dlsym-ucx1.9.log").splitlines()[0].encode())
    assert rows_labelled("Result", out).startswith("Not sure.") and rows_labelled("Or", out)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        ("\n".encode("utf-16"), "is empty"),
        (bytes(300_000), "is empty"),
        (gzip.compress(b""), "is empty"),
        (bytes(range(256)) * 4, "binary data"),
        (b"\x7fELF Segmentation fault", "core dump"),
        (gzip.compress(gzip.compress(b"text")), "compressed twice"),
        (gzip.compress(b"step 1\n" * 99)[:-12], "cut short"),
    ],
    ids=range(9),
)
def test_unreadable_input_is_status_3(command, tmp_path, content, complaint):
    (tmp_path / "job.log").write_bytes(content)
    status, out, err = command("job.log")
    assert (status, out) == (3, "")
    assert "job.log" in err
    assert complaint in err


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_of_logs_is_named_as_one(command, tmp_path, kind):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/job.log").write_text("step 1\n")
    status, _, err = command(shutil.make_archive("job", kind, "logs"))
    assert status == 3
    assert f"{kind[-3:]}. Unpack" in err


def png():
    pixels = zlib.compress(random.Random(1).randbytes(3000))
    return b"\x89PNG\r\n\x1a\n" + struct.pack(">I", len(pixels)) + b"IDAT" + pixels


@pytest.mark.parametrize(
    "content",
    [
        png(),
        Path(sys.executable).read_bytes(),
        gzip.compress(Path(sys.executable).read_bytes(), 1),
        b"\xff\xfe" + b"Segmentation fault\n" * 9,
        b"\xff" * 500,
    ],
    ids=["image", "program", "compressed-program", "wrong-byte-order-mark", "no-ascii"],
)
def test_what_is_not_text_is_never_called_healthy(command, content):
    assert command(stdin=content)[:2] == (3, "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
def test_a_log_in_another_script_is_text(command, encoding):
    assert command(stdin=("训练完成, 没有问题\n" * 9).encode(encoding))[0] == 0


@pytest.mark.parametrize(("name", "complaint"), [("gone", "No such file"), (".", "a directory")])
def test_a_file_that_cannot_be_opened_is_not_skipped(command, name, complaint):
    status, out, err = command(LOGS / "dev-shm-full.log", name)
    assert (status, out) == (3, "")
    assert complaint in err


def test_a_cut_archive_is_explained_as_far_as_it_goes(command):
    status, out, err = command(stdin=gzip.compress(sample("h100-dlsym-ucx1.9.log").encode())[:-40])
    assert status == 2
    assert "memtype-misdetect" in out
    assert "cut short" in err
