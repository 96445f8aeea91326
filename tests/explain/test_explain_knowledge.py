"""The rules are data, so no type checker reads them."""

import re

import pytest

from ucxdiag.explain.complaints import LIBRARY_ERRORS
from ucxdiag.explain.facts import CRASH_FACTS, LOG_FACTS
from ucxdiag.explain.knowledge import ADVICE, BUGS, MESSAGES, RULES
from ucxdiag.explain.matching import find_required_text
from ucxdiag.findings.catalogue import CATALOGUE
from ucxdiag.model.releases import FACTS

PARSER_FACTS = {
    *LIBRARY_ERRORS,
    *("ucx-warning", "exception", "error", "trouble", "segfault", "ended", "help-text"),
    *("own-report", "own-no-go", "library-trouble", "own-mistake"),
}
TABLES = [
    *(MESSAGES.errors, MESSAGES.warnings, MESSAGES.harmless, MESSAGES.hints, MESSAGES.job),
    *(MESSAGES.settings, MESSAGES.frames, RULES.facts, LOG_FACTS, CRASH_FACTS, PARSER_FACTS),
    FACTS,
]


def conditions():
    for rule in RULES.rules:
        fields = (getattr(rule, name) for name in rule.__struct_fields__)
        yield from (one for field in fields if isinstance(field, list) for one in field)
    yield from (one for fact in RULES.facts.values() for one in fact)
    yield from (when for steps in ADVICE.steps.values() for when, _ in steps)
    yield from (bug.when for bug in BUGS)


def test_every_fact_in_a_condition_is_defined():
    used = set(re.findall(r"[\w-]+", " ".join(conditions())))
    assert used - {name for table in TABLES for name in table} == set()
    assert set(MESSAGES.aftermath) <= set(MESSAGES.errors)


def test_no_name_has_two_meanings():
    names = [name for table in TABLES for name in table]
    assert [name for name in names if names.count(name) > 1] == []


def test_every_cause_is_in_the_catalogue():
    checked = (cause for one in (*ADVICE.checks, *BUGS) for cause in one.causes)
    assert {*(rule.cause for rule in RULES.rules), *ADVICE.steps, *checked} <= set(CATALOGUE)


def test_each_rule_knows_when_its_next_step_names_a_command():
    for rule in RULES.rules:
        steps = ADVICE.steps.get(rule.cause, [])
        if rule.next_step or not steps:
            steps = [("", rule.next_step or CATALOGUE[rule.cause].next_step)]
        naming = [when for when, text in steps if "`ucxdiag " in text]
        assert (naming or [None]) == [rule.names_command_when], rule.cause


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"(?:a long choice|b(?:c|d)) failed", " failed"),
        (r"one|another", ""),
        (r"\bpools?\b", "pool"),
        (r"ab.{100,2000}c", "ab"),
        (r"no\(fd=\d+[a-z (|]\)", "fd="),
        (r"abcd{0,2}e", "abc"),
        (r"ok(?!.*not this one)", "ok"),
    ],
)
def test_the_text_that_stands_for_a_pattern_is_in_every_match(pattern, text):
    assert find_required_text(pattern) == text
