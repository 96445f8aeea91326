"""The last run's report, and what a night with no GPU leaves for monitoring."""

import os
import subprocess
import sys

import pytest
from made_up import cell, report, with_fix

from ucxdiag.files.last_report import get_last_report_path, save_last_report
from ucxdiag.files.report_file import encode_json, read_report


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


def run_without_gpu(*options):
    command = [sys.executable, "-m", "ucxdiag", "matrix", "--preset", "quick", *options]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("command", ["recommend", "report"])
def test_with_no_file_the_last_report_is_read(command, cli):
    missing = cli(command)
    assert missing.status == 3 and "has no last report" in missing.err
    save_last_report(with_fix())
    assert "export UCX_MEMTYPE_CACHE=n" in cli(command).out


@pytest.mark.parametrize("value", ["", "relative"])
def test_the_default_folder_is_in_the_home_directory(value, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", value)
    assert str(get_last_report_path()) == os.path.expanduser("~/.local/state/ucxdiag/last.json")


def test_a_run_that_tests_nothing_is_the_last_run_too(cli):
    save_last_report(with_fix())
    assert run_without_gpu().returncode == 3
    assert cli("recommend")[:2] == (3, "")


def test_a_folder_that_cannot_be_written_loses_no_result(state, tmp_path):
    state.write_text("in the way")
    done = run_without_gpu("--json", tmp_path / "site.json")
    assert "not kept as the last report" in done.stderr and "Traceback" not in done.stderr
    assert "\nUNKNOWN" in done.stdout and read_report(tmp_path / "site.json").status == "unknown"


def test_nights_with_no_gpu_are_not_green_and_keep_the_last_result_once(cli, tmp_path):
    path, good = tmp_path / "site.json", report(cell("driver"))
    path.write_bytes(encode_json(good))
    for _ in range(2):
        assert run_without_gpu("--json", path).returncode == 3
        assert "\nucxdiag_status 3\n" in cli("report", path, "-f", "prometheus").out
        assert [read_report(one) for one in tmp_path.glob("*.previous")] == [good]
