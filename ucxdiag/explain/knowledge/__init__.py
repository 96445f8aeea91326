"""What `explain` knows, as data: messages, the rules that join them to causes, bugs and advice."""

from pathlib import Path
from typing import TypeAlias, TypeVar

from msgspec import Struct, field, toml

from ucxdiag.model.releases import insert_numbers

_T = TypeVar("_T")
Patterns: TypeAlias = dict[str, list[str]]


class SettingFact(Struct, forbid_unknown_fields=True):
    """A fact that holds where one of these variables has a value that matches the pattern."""

    names: list[str]
    value: str


class FrameFact(Struct, forbid_unknown_fields=True):
    """A fact that holds where one of a crash's first `depth` frames matches the pattern."""

    pattern: str
    depth: int | None = None


class Messages(Struct, forbid_unknown_fields=True):
    """The content of messages.toml, which describes each table."""

    aftermath: list[str]
    errors: Patterns
    warnings: Patterns
    harmless: Patterns
    hints: Patterns
    job: Patterns
    settings: dict[str, SettingFact]
    frames: dict[str, FrameFact]


class Rule(Struct, forbid_unknown_fields=True):
    """The conditions that point to one cause. rules.toml describes the fields."""

    cause: str
    stated: list[str] = []
    clue: list[str] = []
    likely: list[str] = []
    usual: list[str] = []
    guess: list[str] = []
    place: list[str] = []
    last_resort: list[str] = []
    possible: list[str] = []
    warning: list[str] = []
    caution: list[str] = []
    healthy: list[str] = []
    doubtful: list[str] = []
    summary: str | None = None
    next_step: str | None = None
    layer: str | None = None
    names_command_when: str | None = None


class Rules(Struct, forbid_unknown_fields=True):
    """The content of rules.toml."""

    #: Names for conditions. Each holds where any of its conditions does.
    facts: dict[str, list[str]]
    rules: list[Rule] = field(name="rule")


class Check(Struct, forbid_unknown_fields=True):
    """A next step that can confirm a cause of which the log leaves doubt."""

    text: str
    #: The causes that it suits. An empty list means all of them.
    causes: list[str] = []


class Advice(Struct, forbid_unknown_fields=True):
    """The content of advice.toml."""

    #: For each cause, pairs of a condition and the next step to give where it holds.
    steps: dict[str, list[tuple[str, str]]]
    checks: list[Check] = field(name="check")


class Bug(Struct, forbid_unknown_fields=True):
    """A fault of some releases, and its symptom. bugs.toml describes the fields."""

    causes: list[str]
    fault: str
    fixed_in: str
    since: str = ""
    software: str = "UCX"
    when: str = ""
    only_if_shown: bool = False


def _read(name: str, kind: type[_T]) -> _T:
    text = Path(__file__).with_name(name).read_text(encoding="utf-8")
    return toml.decode(insert_numbers(text), type=kind)


MESSAGES = _read("messages.toml", Messages)
RULES = _read("rules.toml", Rules)
ADVICE = _read("advice.toml", Advice)
BUGS = _read("bugs.toml", dict[str, list[Bug]])["bug"]
