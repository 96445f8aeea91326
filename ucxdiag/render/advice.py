"""Sorting a finding's advice into the fix, its cost, and one command to run next."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ucxdiag.findings.advice import COMMAND, COST_PREFIX, split_sentences
from ucxdiag.render.document import Code, Row, make_rows
from ucxdiag.text import capitalise

#: The words in a command that the reader would have to replace.
_PLACEHOLDER = re.compile(
    r"(?<![^ =])(REPORT|CELL|COMMAND|PROGRAM|FILE|INTERFACE|MODULE\.\.\.)(?![^ ])"
)
_ENDS_IN_COMMAND = re.compile(r"(.*:) `([^`]+)`\.?")
_OUR_COMMAND = re.compile(r"(mpiexec -n 2 )?ucxdiag ")
_SETS_VARIABLE = re.compile("export |unset ")


class Advice(NamedTuple):
    """A piece of advice in three parts, any of which may be empty."""

    fix: str
    cost: str
    #: One command to paste, perhaps after a clause that says what it is for.
    next_step: list[str | Code]

    def list_rows(self) -> list[Row]:
        """Return its rows. Advice without a command to paste is itself the next step."""
        fix, next_step = (self.fix, self.next_step) if self.next_step else ("", [self.fix])
        return [
            *make_rows("Fix", [fix]),
            *make_rows("Cost", [self.cost]),
            *make_rows("Next", next_step),
        ]


def fill_placeholders(advice: str, values: Mapping[str, str]) -> str:
    """Put real values, which must be quoted for a shell, in the commands of a piece of advice."""
    usable = {name: value for name, value in values.items() if "`" not in value}

    def fill(command: re.Match[str]) -> str:
        return f"`{_PLACEHOLDER.sub(lambda word: usable.get(word[0], word[0]), command[1])}`"

    return COMMAND.sub(fill, advice)


def sort_advice(advice: str) -> Advice:
    """Return advice in its parts."""
    sentences = split_sentences(advice)
    costs = [sentence for sentence in sentences if sentence.startswith(COST_PREFIX)]
    cost = " ".join(capitalise(sentence.removeprefix(COST_PREFIX)) for sentence in costs)
    sentences = [sentence for sentence in sentences if sentence not in costs]
    for sentence in sentences:
        ending = _ENDS_IN_COMMAND.fullmatch(sentence)
        if ending and sentence.startswith("To ") and not _PLACEHOLDER.search(ending[2]):
            rest = " ".join(other for other in sentences if other is not sentence)
            return Advice(rest, cost, [ending[1], Code([ending[2]])])
    # A variable in a later sentence is a second choice, so it is not the step to take first.
    commands = [
        *_find_commands(sentences[:1], _SETS_VARIABLE),
        *_find_commands(sentences, _OUR_COMMAND),
    ]
    return Advice(" ".join(sentences), cost, [Code(commands[:1])] if commands else [])


def _find_commands(sentences: Iterable[str], start: re.Pattern[str]) -> list[str]:
    commands = (command for sentence in sentences for command in COMMAND.findall(sentence))
    return [text for text in commands if start.match(text) and not _PLACEHOLDER.search(text)]
