"""What release 0.1.0 showed its users, and how to tell that it is still there.

These tests use only the command line and what `ucxdiag` exports. Their data was captured from that
release and is never regenerated: additions and new wording pass, and any other failure is a break.
The data in `fixtures/released/e83538d/` is from the last commit of 0.1.0, and the rest of the
schemas and lists are from an earlier one. `mpi_tests/test_released_*.py` need a real UCX.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema

FIXTURES = Path(__file__).parents[1] / "fixtures"
REPORT = FIXTURES / "report-v1.json"
SWEEP = FIXTURES / "report-v1-sweep.json"
#: The guard cures the site's failures, together with a repair of UCX_TLS.
GUARD_PROVED = FIXTURES / "report-v1-guard-proved.json"
#: The site preloads the guard, so the control column switches it off.
GUARD_IN_USE = FIXTURES / "report-v1-guard-in-use.json"
#: NIXL with no MPI, on a slow route that the fix leaves.
NIXL = FIXTURES / "report-v1-nixl.json"
REPORTS = [REPORT, SWEEP, GUARD_PROVED, GUARD_IN_USE, NIXL]
PLAN = FIXTURES / "plan-v1.toml"
#: The folders of `fixtures/released/` that hold schemas and lists, oldest first.
CAPTURES = [".", "e83538d"]


def released(name):
    return json.loads((FIXTURES / "released" / f"{name}.json").read_text())


def ucxdiag(*arguments, cwd, stdin="", env=None):
    """Run the command in a new process, as one that starts children or reads its input needs."""
    return subprocess.run(
        [sys.executable, "-m", "ucxdiag", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )


def checked(command, text):
    """Return a command's JSON, after checking that it has every released field with its type."""
    document = json.loads(text)
    latest = released("e83538d/report.schema")["$defs"]
    latest |= released("e83538d/commands.schema")["$defs"]
    # A command writes every field, including those that a saved file may leave out.
    latest = {name: form | {"required": [*form["properties"]]} for name, form in latest.items()}
    for definitions in released("commands.schema")["$defs"], latest:
        if definitions is latest or command in definitions:
            schema = {"$defs": definitions, "$ref": f"#/$defs/{command}"}
            jsonschema.Draft202012Validator(schema).validate(document)
    return document


def finding_ids(document):
    return [finding["id"] for finding in document["findings"]]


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
