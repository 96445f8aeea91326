"""Running ucxdiag in a process of its own, as a user does."""

import json
import os
import subprocess
import sys

UCXDIAG = [sys.executable, "-m", "ucxdiag"]


def environment(**changes):
    return os.environ | changes


def ucxdiag(*arguments, cwd, env=None, **options):
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        [*UCXDIAG, *map(str, arguments)],
        cwd=cwd,
        env=environment(**env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


def ucxdiag_json(command, *arguments, **options):
    """The JSON that a command prints, with its exit status and the ids of its findings."""
    done = ucxdiag(command, "--format", "json", *arguments, **options)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    return result | {"exit": done.returncode, "ids": [found["id"] for found in result["findings"]]}
