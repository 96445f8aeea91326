"""Secrets stay out of what is shared, and odd bytes stay out of the terminal."""

import json
import os
import stat
from pathlib import Path

import pytest
from command_support import ucxdiag

from ucxdiag.cli.report import FORMATS
from ucxdiag.files import writing
from ucxdiag.files.report_file import read_report
from ucxdiag.model.secrets import hide_secret_arguments
from ucxdiag.model.stack import Setting

REPORT = Path(__file__).parent / "fixtures/report-v1.json"
SECRET = "s3cr/et v4lue"
NOT_UTF8 = os.fsdecode(b"caf\xe9")


def report_with_a_secret():
    report = read_report(REPORT)
    setting = Setting(name="UCX_MY_TOKEN", value=SECRET, source="environment", state="unknown")
    for ucx in (report.stack.ucx, *(host.ucx for host in report.stack.hosts)):
        ucx.settings.append(setting)
    report.variables = {"UCX_MY_TOKEN": SECRET, "UCX_IB_PKEY": "0x7fff"}
    for cell in report.cells:
        cell.environment["UCX_MY_TOKEN"] = SECRET
        cell.log += f"\nbad credentials {SECRET!r}; HF_TOKEN=hf_v4lue https://ann:v4lue@hub/x"
    return report


@pytest.mark.parametrize("name", FORMATS)
def test_redaction_removes_the_values_of_secret_variables(name, cli):
    text = cli("report", report_with_a_secret(), "--redact", "--format", name).out
    assert "v4lue" not in text and "s3cr" not in text
    assert name != "json" or json.loads(text)["variables"]["UCX_IB_PKEY"] == "0x7fff"


def test_a_short_secret_is_hidden_too_and_its_characters_stay_elsewhere(cli):
    report = read_report(REPORT)
    report.stack.ucx.settings.append(
        Setting(name="UCX_MY_TOKEN", value="q7", source="environment", state="unknown")
    )
    report.variables = {"UCX_MY_TOKEN": "q7", "UCX_NET_DEVICES": "q7"}
    text = cli("report", report, "--redact", "--format", "json").out
    assert text.count('"q7"') == 1 and json.loads(text)["variables"]["UCX_NET_DEVICES"] == "q7"


def test_the_bug_report_is_redacted_unasked(cli, tmp_path):
    report = report_with_a_secret()
    report.redacted, report.stack.hosts[0].name = False, "tiger7"
    crashed = next(cell for cell in report.cells if cell.site and cell.failed)
    crashed.log += " on tiger7"
    assert cli("repro", report, crashed.id, "-o", tmp_path / "bug").status == 0
    text = (tmp_path / "bug/bug-report.md").read_text()
    assert "v4lue" not in text and "tiger" not in text


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (["--api-key", "X", "--model", "m"], ["--api-key", "REDACTED", "--model", "m"]),
        (["--hf_token=a b"], ["--hf_token=REDACTED"]),
        (["env", "AWS_SECRET_ACCESS_KEY=X"], ["env", "AWS_SECRET_ACCESS_KEY=REDACTED"]),
        (["-c", "serve --password 'a b' -v"], ["-c", "serve --password REDACTED -v"]),
        (["redis://ann:X@host/0"], ["redis://ann:REDACTED@host/0"]),
        (["--max-tokens", "9", "--tokenizer", "t", "key", "x"], None),
    ],
)
def test_only_the_values_of_secret_arguments_are_hidden(typed, shown):
    assert hide_secret_arguments(typed) == (shown or typed)


def test_watch_and_try_do_not_repeat_a_key(tmp_path):
    command = ["--", "sh", "-c", 'test "$2" = v4"lue"', "sh", "--api-key", "v4lue"]
    watched = ucxdiag("watch", "--json", "w.json", *command, cwd=tmp_path)
    saved = tmp_path / "w.json"
    assert json.loads(saved.read_text())["program_exit"] == 0
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    tried = (ucxdiag("try", "--format", name, *command, cwd=tmp_path) for name in ("text", "json"))
    assert "v4lue" not in "".join(
        [saved.read_text(), watched.stderr, *(one.stdout for one in tried)]
    )


def test_no_copy_of_a_private_file_is_ever_open_to_others(cli, tmp_path, monkeypatch):
    module = tmp_path / "module"
    module.write_text("private")
    module.chmod(0o600)
    modes = []

    def open_and_look(path, *arguments):
        modes.append(stat.S_IMODE(os.stat(path).st_mode))
        return open(path, *arguments)

    monkeypatch.setattr(writing, "open", open_and_look, raising=False)
    assert cli("recommend", REPORT, "-o", module).status == 0
    assert modes == [0o600, 0o600]


@pytest.mark.parametrize(
    "arguments",
    [
        ["report", "NAME"],
        ["explain", "NAME"],
        ["diff", REPORT, "NAME"],
        ["matrix", "--plan", "NAME"],
        ["recommend", REPORT, "-o", "NAME/module"],
        ["repro", REPORT, "NAME"],
        ["try", "--logs", "/proc/NAME", "true"],
        ["imports", "--python", "NAME", "os"],
        ["guard", "NAME"],
        ["NAME"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_an_error_shows_an_odd_name_as_text(arguments, tmp_path):
    name = f"\x1b[2J{NOT_UTF8}"
    done = ucxdiag(*(str(word).replace("NAME", name) for word in arguments), cwd=tmp_path)
    assert done.returncode and "\x1b" not in done.stderr and "internal error" not in done.stderr


@pytest.mark.parametrize("command", [["watch", "--json", "-"], ["try", "--format", "json"]])
def test_an_argument_that_is_not_utf8_reaches_the_program_and_the_json(command, tmp_path):
    done = ucxdiag(*command, "--", "touch", NOT_UTF8, cwd=tmp_path)
    assert json.loads(done.stdout)["command"] == ["touch", NOT_UTF8]
    assert os.listdir(tmp_path) == [NOT_UTF8]


@pytest.mark.parametrize("command", ["watch", "try", "imports", "matrix", "doctor"])
@pytest.mark.parametrize("seconds", ["1e308", "inf", "nan"])
def test_a_timeout_that_no_clock_can_reach_is_refused(command, seconds, cli):
    done = cli(command, "--timeout", seconds, *([] if command in ("matrix", "doctor") else ["os"]))
    assert done.status == 3 and done.err.startswith("ucxdiag: --timeout")
