"""What `explain` knows, as data: messages, the rules that join them to causes, and advice."""

from pathlib import Path
from typing import TypeAlias, TypeVar

from msgspec import Struct, field, toml

_T = TypeVar("_T")
Patterns: TypeAlias = dict[str, list[str]]


class SettingFact(Struct, forbid_unknown_fields=True):
    names: list[str]
    value: str


class FrameFact(Struct, forbid_unknown_fields=True):
    pattern: str
    depth: int | None = None


class Messages(Struct, forbid_unknown_fields=True):
    aftermath: list[str]
    errors: Patterns
    warnings: Patterns
    harmless: Patterns
    hints: Patterns
    job: Patterns
    settings: dict[str, SettingFact]
    frames: dict[str, FrameFact]


class Rule(Struct, forbid_unknown_fields=True):
    """rules.toml says what the fields mean."""

    cause: str
    stated: list[str] = []
    clue: list[str] = []
    usual: list[str] = []
    guess: list[str] = []
    place: list[str] = []
    last_resort: list[str] = []
    possible: list[str] = []
    warning: list[str] = []
    healthy: list[str] = []
    summary: str | None = None
    next_step: str | None = None
    layer: str | None = None


class Rules(Struct, forbid_unknown_fields=True):
    #: Names for conditions. Each holds where any of its conditions does.
    facts: dict[str, list[str]]
    rules: list[Rule] = field(name="rule")


class Check(Struct, forbid_unknown_fields=True):
    text: str
    #: Empty for all.
    causes: list[str] = []


class Advice(Struct, forbid_unknown_fields=True):
    steps: dict[str, list[tuple[str, str]]]
    checks: list[Check] = field(name="check")


def _read(name: str, kind: type[_T]) -> _T:
    return toml.decode(Path(__file__).with_name(name).read_bytes(), type=kind)


MESSAGES = _read("messages.toml", Messages)
RULES = _read("rules.toml", Rules)
ADVICE = _read("advice.toml", Advice)
