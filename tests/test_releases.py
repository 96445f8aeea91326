"""The facts about releases are well formed, and work wherever they are needed."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ucxdiag.model import releases
from ucxdiag.model.releases import FACTS, insert_numbers, parse_release
from ucxdiag.render.repro.cutting import ScriptDefinitions

PACKAGE = Path(releases.__file__).parents[1]
#: UCX 1.8 and later. Smaller numbers are more often something else.
UCX_RELEASE = re.compile(r"(?<![\w.])1\.([89]|[1-9]\d)\b")


@pytest.mark.parametrize("fact", FACTS.values(), ids=FACTS)
def test_every_fact_has_a_range_and_a_sentence(fact):
    assert fact.__doc__.endswith(".") and "\n" not in fact.__doc__
    numbers = {name: value for name, value in vars(fact).items() if not name.startswith("_")}
    assert "since" in numbers
    for number in numbers.values():
        assert ".".join(map(str, parse_release(number))) == number
    assert fact.holds_for(parse_release(fact.since))
    assert fact.holds_for(parse_release(fact.through or "999"))
    assert not fact.holds_for(parse_release(None))


@pytest.mark.parametrize(
    ("fact", "inside", "outside"),
    [
        (releases.GlobalMemtypeCache, ["1.12.0", "1.100.0", "2.0.0"], ["1.9.0", "1.11.2"]),
        (releases.InvertedCacheTest, ["1.12.0"], ["1.11.2", "1.12.1", "1.13.0"]),
        (releases.OpenMpiUsesOrte, ["2.0.0", "4.1.8"], ["1.10.7", "5.0.0", "40.0.0"]),
    ],
)
def test_a_range_includes_both_ends_with_their_patch_releases(fact, inside, outside):
    holding = [version for version in inside + outside if fact.holds_for(parse_release(version))]
    assert holding == inside


@pytest.mark.parametrize(
    ("version", "release"),
    [("1.22.0", (1, 22, 0)), ("5.15.0-91-generic", (5, 15, 0)), ("unknown", ()), (None, ())],
)
def test_a_version_is_parsed(version, release):
    assert parse_release(version) == release


def test_numbers_are_inserted_and_other_braces_are_kept():
    text = "{speaker} needs {MemMapHook.since}, not {InvertedCacheTest.through}"
    assert insert_numbers(text) == "{speaker} needs 1.18, not 1.12.0"
    with pytest.raises(KeyError, match="NoSuchFact"):
        insert_numbers("{NoSuchFact.since}")


def test_the_file_loads_with_the_standard_library_alone():
    subprocess.run([sys.executable, "-I", "-S", releases.__file__], check=True)


def test_a_reproducer_gets_only_the_facts_that_it_uses():
    definitions = ScriptDefinitions()
    definitions.add_global(releases.__name__, "GlobalMemtypeCache")
    definitions.use("fact.holds_for(release)")
    ast.parse(definitions.text(), feature_version=(3, 8))
    script = {}
    exec(definitions.text(), script)
    assert script["GlobalMemtypeCache"].holds_for((1, 12, 0))
    assert script.keys() & FACTS.keys() == {"GlobalMemtypeCache"}


def is_tuple_of_numbers(node):
    return (
        isinstance(node, ast.Tuple)
        and len(node.elts) in (2, 3)
        and all(isinstance(part, ast.Constant) and type(part.value) is int for part in node.elts)
    )


def find_release_numbers(source):
    """Yield the line of each release number in Python code, outside docstrings and comments."""
    exempt = set()
    for node in ast.walk(ast.parse(source)):
        found = False
        match node:
            # A docstring, or separate numbers that are unpacked at once.
            case ast.Expr(value=value) | ast.Assign(targets=[ast.Tuple()], value=value):
                exempt.add(value)
            case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE(), *_]):
                found = any(map(is_tuple_of_numbers, [node.left, *node.comparators]))
            case ast.Tuple() if is_tuple_of_numbers(node) and node not in exempt:
                found = UCX_RELEASE.match(".".join(str(part.value) for part in node.elts))
            case ast.Constant(value=str(text)) if node not in exempt:
                found = UCX_RELEASE.search(text)
        if found:
            yield node.lineno


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("kernel >= (5, 12)", True),
        ("version == (1, 12, 0)", True),
        ("_FIRST = (1, 11)", True),
        ("f'UCX {version} is older than 1.16.'", True),
        ("for sender in (0, 1): agreement = 1.15", False),
        ("_SIGNAL, _REAPER = 1, 36", False),
        ("host = '127.0.1.10'", False),
    ],
)
def test_the_search_finds_release_numbers_and_no_others(source, found):
    assert any(find_release_numbers(source)) == found


def test_no_other_python_file_has_a_release_number():
    places = {
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in PACKAGE.rglob("*.py")
        if not path.samefile(releases.__file__)
        for line in find_release_numbers(path.read_text())
    }
    assert not places, f"Use a fact from model/releases.py at {', '.join(sorted(places))}"


@pytest.mark.parametrize("path", sorted(PACKAGE.rglob("*.toml")), ids=lambda path: path.name)
def test_data_files_have_placeholders_instead_of_release_numbers(path):
    assert [line for line in path.read_text().splitlines() if UCX_RELEASE.search(line)] == []
