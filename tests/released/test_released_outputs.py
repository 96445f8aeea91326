"""Saved reports through every output format."""

import ast
import html
import json
import re
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families
from released_support import GUARD_PROVED, NIXL, REPORTS, assert_kept, released

SNIPPETS = [
    *["sh", "csh", "lmod", "tcl", "ucx-conf", "easybuild", "spack"],
    *(f"{name} --{how}env" for name in ("lmod", "tcl", "easybuild") for how in ("push", "set")),
]
UCX_ISSUE_HEADINGS = [
    "Describe the bug",
    "Steps to Reproduce",
    "Setup and versions",
    "Additional information",
]
#: The host and the user of every saved report but the first.
PRIVATE = ["gpu001", "alice"]


@pytest.fixture(params=REPORTS, ids=lambda path: path.stem)
def path(request):
    return request.param


@pytest.fixture
def saved(path):
    return json.loads(path.read_text())


@pytest.fixture
def then(path):
    return released(f"{path.stem}.outputs")


@pytest.fixture(params=[[], ["--redact"]], ids=["plain", "redact"])
def redact(request):
    return request.param


@pytest.fixture
def show(cli, path, redact):
    def render(name):
        done = cli("report", path, "--format", name, *redact)
        assert done.status == 0, done.err
        assert not (redact and any(word in done.out for word in PRIVATE))
        return done.out

    return render


def series(text):
    return {
        f"{family.type} {one.name} {sorted(one.labels.items())}": float(one.value)
        for family in text_string_to_metric_families(text)
        for one in family.samples
    }


def cases(text):
    return {
        f"{suite.get('name')} {case.get('classname')} {case.get('name')}": [
            case.get("time"),
            *(
                f"{one.tag} {one.get('type', '')}".strip()
                for one in case
                if one.tag in ("failure", "error", "skipped")
            ),
        ]
        for suite in ElementTree.fromstring(text).iter("testsuite")
        for case in suite.iter("testcase")
    }


def code(text):
    """Without comments. Tcl's #%Module and a script's #! only look like one."""
    return [line for line in text.splitlines() if not re.match(r"\s*(#(?![%!])|--|$)", line)]


def test_json(show, path, saved, redact):
    if redact:
        text = path.read_text().replace("/home/alice", "~user1").replace("alice", "user1")
        text = re.sub(r'"uuid": "[^"]*"', '"uuid": ""', text)
        saved = json.loads(text.replace("gpu001", "host1")) | {"redacted": True}
    assert_kept(saved, json.loads(show("json")))


@pytest.mark.parametrize("name", ["text", "markdown", "html"])
def test_pages(show, saved, name):
    page = show(name)
    if name == "html":
        assert all(cell["id"] in html.unescape(page) for cell in saved["cells"])
        page = html.unescape(re.sub(r"<[^>]*>", " ", page))
    advice = saved["recommendation"]
    for words in [
        saved["status"].upper(),
        saved["stack"]["ucx"]["version"],
        "emulated",
        *(finding["id"] for finding in saved["findings"]),
        *(setting["name"] for setting in saved["workarounds"]),
        *(f"{variable}={value}" for variable, value in advice["set"].items()),
        *advice["unset"],
        *saved["known_failures"].values(),
    ]:
        assert words in " ".join(page.split())
    rows = [re.findall(r"[\w+-]+", line.lower()) for line in page.splitlines()]
    for cell in saved["cells"]:
        # A bandwidth cell that passed shows its figure instead of the word.
        wanted = {cell["allocator"]} if cell["bandwidth"] else {cell["allocator"], cell["verdict"]}
        assert any(row[:1] == [cell["allocator"]] and wanted <= set(row) for row in rows), cell[
            "id"
        ]


def test_junit(show, then):
    assert_kept(then["junit"], cases(show("junit")))


def test_prometheus(show, then):
    assert_kept(then["prometheus"], series(show("prometheus")))


@pytest.mark.parametrize("name", SNIPPETS)
def test_recommend(cli, path, then, name):
    done = cli("recommend", path, "--format", *name.split())
    assert (done.status, code(done.out)) == (0, then["recommend"][name])


@pytest.mark.parametrize("name", ["dockerfile", "env-file", "kubernetes"])
@pytest.mark.parametrize("path", [GUARD_PROVED, NIXL], ids=lambda path: path.stem)
def test_recommend_for_a_container(cli, path, then, name):
    done = cli("recommend", path, "--format", name)
    assert (done.status, code(done.out)) == (0, then["recommend"][name])


def test_recommend_the_guard(cli):
    for name, lines in released(f"{GUARD_PROVED.stem}.outputs")["recommend --guard"].items():
        done = cli("recommend", GUARD_PROVED, "--guard", "--format", *name.split())
        assert (done.status, code(done.out)) == (0, lines), name


def test_a_report_of_one_host_lists_none_to_drain(cli):
    assert cli("report", GUARD_PROVED, "--format", "hosts")[:2] == (0, "")


def test_repro(cli, path, then, redact, tmp_path):
    for index, (cell, lines) in enumerate(then["repro"].items()):
        folder = tmp_path / str(index)
        assert cli("repro", path, cell, "--output", folder, *redact).status == 0
        script, command, page = texts = [
            (folder / name).read_text() for name in ("repro.py", "run.sh", "bug-report.md")
        ]
        assert not (redact and any(word in text for word in PRIVATE for text in texts))
        assert code(command) == lines

        ast.parse(script, feature_version=(3, 8))
        assert not re.search(r"^\s*(import|from) ucxdiag", script, re.M)
        assert cell in script

        assert all(f"### {heading}" in page for heading in UCX_ISSUE_HEADINGS)
        assert cell in page
        assert set(code(script)) <= set(page.splitlines())
