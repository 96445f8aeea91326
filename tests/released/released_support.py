"""What release 0.1.0 showed its users, and how to tell that it is still there.

These tests use only the command line and what `ucxdiag` exports. Their data was captured from that
release and is never regenerated: additions and new wording pass, and any other failure is a break.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "fixtures"
REPORT = FIXTURES / "report-v1.json"
SWEEP = FIXTURES / "report-v1-sweep.json"
PLAN = FIXTURES / "plan-v1.toml"


def released(name):
    return json.loads((FIXTURES / "released" / f"{name}.json").read_text())


def ucxdiag(*arguments, cwd, stdin=""):
    """In a process of its own, for commands that start children or read standard input."""
    return subprocess.run(
        [sys.executable, "-m", "ucxdiag", *map(str, arguments)],
        cwd=cwd,
        env={name: value for name, value in os.environ.items() if not name.startswith("UCX_")},
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )


def assert_kept(old, new, where="$"):
    """Every value of `old` is in `new`, whose objects may have more keys."""
    assert type(new) is type(old), where
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where}.{key} is gone"
            assert_kept(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{where}[{index}]")
    else:
        assert new == old, where
