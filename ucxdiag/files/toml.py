"""Parsing TOML, with errors that say how to mend the line."""

import re
import tomllib
from typing import Any

from ucxdiag.files.convert import Mistake, shown

_POSITION = re.compile(r"(.*) \(at (?:line (\d+), column (\d+)|end of document)\)", re.DOTALL)
#: tomllib takes quadratic time over the parts of one dotted key.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")
#: Python refuses to print such a number, though tomllib reads it.
_LONG_NUMBER = re.compile(r"\b0[xob][0-9A-Fa-f_]{1000}")
_BARE_WORD = re.compile(r"[^\s,\]}#\"']+")


def parse_toml(text: str) -> dict[str, Any]:
    for pattern, what in ((_LONG_KEY, "a dotted key"), (_LONG_NUMBER, "a number")):
        if found := pattern.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise Mistake(f"{what} is too long", f"line {line}")
    try:
        return tomllib.loads(text + "\n")
    except tomllib.TOMLDecodeError as error:
        raise _syntax_mistake(text, str(error)) from None
    except RecursionError:
        raise Mistake("lists or tables are nested too deeply") from None
    except ValueError:
        raise Mistake("a number has too many digits") from None


def line_of(text: str, word: object) -> int | None:
    """The line that holds `word`, if only one does. tomllib keeps no positions."""
    if not isinstance(word, str) or not 0 < len(word) < 200:
        return None
    whole_word = re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])")
    lines = [
        number
        for number, line in enumerate(text.split("\n"), 1)
        if whole_word.search(line.partition("#")[0])
    ]
    return lines[0] if len(lines) == 1 else None


def _syntax_mistake(text: str, message: str) -> Mistake:
    lines = text.rstrip("\n").split("\n")
    position = _POSITION.fullmatch(message)
    if not position or not position[2] or int(position[2]) > len(lines):
        cause = (
            "the file ends inside a list or a string: it is truncated, or a ] or quote is missing"
        )
        return Mistake(cause, f"line {len(lines)}")
    problem, line, column = position[1], lines[int(position[2]) - 1], int(position[3])
    word = _BARE_WORD.match(line[column - 1 : column + 60])
    if re.match(r"[\u2018\u2019\u201c\u201d]", line[column - 1 :]):
        cause = 'typographic quotes are not TOML; use straight ones (")'
    elif problem == "Invalid value" and word and word[0].isprintable():
        cause = f'the bare word {word[0]} is not a TOML value; put it in quotes: "{word[0]}"'
    elif problem.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        cause = "this key is given twice"
    elif problem.startswith("Expected newline"):
        cause = "unexpected text after a value; a string needs quotes"
    else:
        cause = f"not valid TOML: {problem[:1].lower()}{problem[1:100]}"
    return Mistake(f"{cause} (in {shown(line.strip())})", f"line {position[2]}, column {column}")
