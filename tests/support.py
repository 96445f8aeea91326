"""What tests of any kind need, those in mpi_tests/ included."""

import os
import time
from pathlib import Path

import pytest


def skip_outside_ci(reason):
    """Skip a test for a missing prerequisite, or fail it in CI, which has to run every test."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def wait_for(condition, seconds=60):
    """Poll until `condition()` is true and return its result, or fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(0.02)
    return result


def running(pid):
    """Whether this process exists and is not a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
