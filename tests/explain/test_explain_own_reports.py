"""A job's log often holds a report of ucxdiag's own, which names failures on purpose."""

from pathlib import Path

import msgspec
import pytest
from log_samples import answer, sample

from ucxdiag.files.report_file import read_report

FIXTURE = Path(__file__).parents[1] / "fixtures" / "report-v1.json"
FORMATS = ["text", "markdown", "json", "junit", "html", "prometheus"]
NO_FAULT = [("no-fault", "info", "medium")]


@pytest.fixture(params=FORMATS)
def shown(request, cli):
    return lambda report: cli("report", "--format", request.param, report).out


@pytest.fixture
def go():
    """The site's cells pass, and others crash."""
    report = read_report(FIXTURE)
    cells = [one for one in report.cells if not (one.site and one.failed)]
    assert any(one.verdict == "segfault" for one in cells)
    return msgspec.structs.replace(report, cells=cells, status="ok")


def test_a_go_is_no_failure(shown, go):
    assert answer(shown(go)) == NO_FAULT


def test_a_no_go_is_a_failure_that_is_not_diagnosed_again(shown, cli, tmp_path):
    (tmp_path / "job.log").write_text(shown(FIXTURE))
    result = cli("explain", tmp_path / "job.log")
    assert result.status == 2
    assert "a report of ucxdiag's own, with a critical verdict" in result.words


@pytest.mark.parametrize(
    "failure",
    [
        sample("h100-dlsym-ucx1.9.log"),
        "Traceback (most recent call last):\nKeyError: 'mesh'\n",
        "job.sh: line 7: 4242 Segmentation fault      ./solver\n",
        "Aborted (core dumped)\n",
    ],
    ids=["ucx", "python", "shell", "abort"],
)
def test_a_go_hides_no_failure_that_follows_it(shown, go, failure):
    assert answer(shown(go) + failure)[0] == answer(failure)[0]
    assert answer(failure) != NO_FAULT


@pytest.mark.parametrize("form", ["text", "json"])
def test_what_doctor_finds_missing_is_no_failed_job(cli, form):
    assert answer(cli("doctor", "--format", form).out) == NO_FAULT
