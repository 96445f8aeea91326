"""What tests of any kind need, those in mpi_tests/ included."""

import os
import re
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


def verdict_line(screen):
    """Return the last line of a screen that begins with a status."""
    (line,) = re.findall(r"^(?:OK|WARNING|CRITICAL|UNKNOWN): .*", screen, re.MULTILINE)[-1:]
    return line


def rows_labelled(label, screen):
    """Return the text of a screen's rows with this label, without line breaks."""
    found = re.findall(rf"^{label:<10}(.*(?:\n {{10}}.*)*)", screen.replace("\\\n", ""), re.M)
    return " ".join(" ".join(found).split())
