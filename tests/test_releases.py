"""The facts about releases are well formed, and work wherever they are needed."""

import ast
import subprocess
import sys

import pytest

from ucxdiag.model import releases
from ucxdiag.model.releases import FACTS, insert_numbers, parse_release
from ucxdiag.render.repro.cutting import Cut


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
    cut = Cut()
    cut.need(releases.__name__, "GlobalMemtypeCache")
    cut.use("fact.holds_for(release)")
    ast.parse(cut.text(), feature_version=(3, 8))
    script = {}
    exec(cut.text(), script)
    assert script["GlobalMemtypeCache"].holds_for((1, 12, 0))
    assert script.keys() & FACTS.keys() == {"GlobalMemtypeCache"}
