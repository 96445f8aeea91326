"""The published schemas, and files of version 1, which every later release must still read."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from made_up import MINIMAL

from ucxdiag.cli.report import FORMATS
from ucxdiag.files.plan_file import read_plan

DOCS = Path(__file__).parents[2] / "docs"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def validator(kind):
    schema = json.loads((DOCS / f"{kind}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize("kind", ["report", "plan"])
def test_the_published_schema_is_current(kind, cli):
    hint = f"run: ucxdiag schema {kind} -o docs/{kind}.schema.json"
    assert json.loads(cli("schema", kind).out) == validator(kind).schema, hint


def test_the_report_schema_accepts_reports_and_no_more():
    check = validator("report")
    check.validate(json.loads((FIXTURES / "report-v1.json").read_text()))
    check.validate({**MINIMAL, "novelty": 1, "plan": {"novelty": 1}})
    assert not check.is_valid({**MINIMAL, "status": "fine"})
    assert not check.is_valid({**MINIMAL, "schema_version": 2})


def test_the_plan_schema_accepts_plans_and_no_more():
    check = validator("plan")
    check.validate(tomllib.loads((FIXTURES / "plan-v1.toml").read_text()))
    assert not check.is_valid({"allocators": ["malloc"]})
    assert not check.is_valid({"novelty": 1})
    assert not check.is_valid({"vary": {"UCX_MEM_EVENTS": [False]}})


def test_a_plan_of_version_1_and_the_manuals_example_still_load(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (DOCS / "plan-files.md").read_text(), re.DOTALL)
    (tmp_path / "example.toml").write_text(example[1])
    for path in (FIXTURES / "plan-v1.toml", tmp_path / "example.toml"):
        plan = read_plan(path)
        assert plan.vary == {"UCX_RNDV_THRESH": ["8192", "inf"]}
        assert plan.known_failures[0].allocator == "pitched"


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "hosts"])
def test_a_real_report_of_version_1_still_renders(name, cli):
    result = cli("report", FIXTURES / "report-v1.json", "--format", name)
    assert result.status == 0
    assert "memtype-misdetect" in result.out


def test_a_real_report_of_version_1_still_gives_its_fix(cli):
    assert cli("recommend", FIXTURES / "report-v1.json").out.endswith(
        "\nexport UCX_MEMTYPE_CACHE=n\n"
    )


def test_the_schema_describes_fields_in_the_words_of_the_source():
    cell = validator("report").schema["$defs"]["Cell"]["properties"]
    assert cell["id"]["description"].startswith("TRANSPORT/ALLOCATOR/")
    assert cell["actual"]["description"] == "What the driver says that the buffer is."


def test_the_generated_parts_of_the_manual_are_current():
    check = [sys.executable, DOCS.parent / "scripts/update-docs", "--check"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, f"run scripts/update-docs for {done.stdout}{done.stderr}"
