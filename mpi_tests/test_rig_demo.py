"""scripts/demo succeeds when ucxdiag finds the bug, and only then."""

import subprocess

from matrix_support import only
from rig.cache import CHECKOUT
from rig.runner import environment_with


def demo(*arguments, **variables):
    command = [CHECKOUT / "scripts/demo", *arguments]
    return subprocess.run(
        command, env=environment_with(variables), capture_output=True, text=True, timeout=600
    )


def test_finding_the_bug_is_success():
    done = demo(*only("vmm"))
    assert done.returncode == 0, done.stderr
    assert "UCX_MEMTYPE_CACHE=n" in done.stdout
    assert "exited with 2, so the demo succeeded" in done.stderr


def test_ranks_that_die_with_a_finds_status_are_not_a_find(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(2)")
    done = demo(PYTHONPATH=tmp_path)
    assert done.returncode == 2
    assert "the matrix did not finish" in done.stderr
