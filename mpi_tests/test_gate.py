"""`matrix` as a gate: the exit status, JUnit and Prometheus give one answer, night after night."""

import json
import re
from xml.etree import ElementTree

import pytest
from matrix_support import MPIEXEC, RECENT, only
from support import rows_labelled, verdict_line


@pytest.fixture
def night(stack, tmp_path):
    """`night(*options, **variables)` runs the gate, and checks that its three answers agree."""

    def run(*options, **variables):
        def ucxdiag(*words, launcher=()):
            return stack(RECENT, *launcher, "ucxdiag", *words, env=variables, cwd=tmp_path)

        done = ucxdiag("matrix", *options, "--json", "nightly.json", launcher=MPIEXEC)
        metrics = ucxdiag("report", "nightly.json", "--format", "prometheus").stdout
        assert f"\nucxdiag_status {done.returncode}\n" in metrics, done.stdout
        junit = ElementTree.fromstring(ucxdiag("report", "nightly.json", "-f", "junit").stdout)
        assert bool(int(junit.get("failures")) + int(junit.get("errors"))) == bool(done.returncode)
        return done

    return run


def test_a_baseline_accepts_todays_faults_and_no_others(night, tmp_path):
    slow = {"UCX_TLS": "^cuda_ipc"}
    assert night(*only("driver", "graph"), **slow).returncode == 2
    (tmp_path / "nightly.json").rename(tmp_path / "baseline.json")
    gate = ["--baseline", "baseline.json"]

    same = night(*gate, **slow)
    assert same.returncode == 0 and "UCX took a GPU buffer" in rows_labelled(
        "Accepted", same.stdout
    )
    assert "aborted" not in same.stdout + same.stderr

    worse = night(*gate, UCX_TLS="sm,self")
    assert worse.returncode == 2 and verdict_line(worse.stdout).startswith("CRITICAL: no-go")
    assert rows_labelled("Result", worse.stdout) == "Newly failing: driver."
    assert "the job has been aborted" in worse.stderr
    assert "ucxdiag ended normally" in rows_labelled("Note", worse.stdout)

    assert night(*gate, *only("driver"), **slow).returncode == 3
    assert night(*gate, CUDA_VISIBLE_DEVICES="").returncode == 3
    (kept,) = tmp_path.glob("nightly.json.*.previous")
    assert any(cell["verdict"] == "pass" for cell in json.loads(kept.read_text())["cells"])


def test_the_next_step_works_as_printed_without_a_named_report(stack, tmp_path):
    env = {"XDG_STATE_HOME": tmp_path}
    screen = stack(RECENT, *MPIEXEC, "ucxdiag", "matrix", *only("driver", "graph"), env=env).stdout
    assert len(screen.splitlines()) <= 30 and "\x1b" not in screen
    done = stack(RECENT, "sh", "-c", rows_labelled("Next", screen), env=env)
    assert re.search(r'^pushenv\("UCX_MEMTYPE_CACHE", "n"\)', done.stdout, re.MULTILINE)
