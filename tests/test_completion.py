"""Shell completion, in a real bash."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
eval "$(_UCXDIAG_COMPLETE=source_bash ucxdiag)"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
_ucxdiag_completion ucxdiag
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ma", "matrix"),
        ("matrix --allocator dri", "driver driver-dlsym"),
        ("matrix --dry", "--dry-run"),
        ("recommend --format l", "lmod"),
    ],
)
def test_bash_completes(typed, offered):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    command = ["bash", "-c", SCRIPT, "bash", "ucxdiag", *typed.split()]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.stdout.strip() == offered, done.stderr
