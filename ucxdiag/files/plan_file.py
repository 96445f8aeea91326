"""Plans as TOML files. A mistake here would silently test the wrong thing, so all is checked."""

import math
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, get_args

from ucxdiag.axes import AXES, PRESETS
from ucxdiag.errors import Mistake, UserError
from ucxdiag.files.convert import check_version, key_spelling, respelt
from ucxdiag.files.reading import Limit, read_text
from ucxdiag.files.report_file import holds_report
from ucxdiag.model.cell import Verdict
from ucxdiag.model.plan import MAX_CELLS, PLAN_VERSION, KnownFailure, Plan
from ucxdiag.names import choose, choose_all, is_variable, parse_vary, unknown, variable_spelling
from ucxdiag.text import shown

Readers = Mapping[str, Callable[[Any], Any]]
_LIMIT = Limit(1 << 20, "1 MiB, the limit for a plan; a report goes with --resume")
FAILURES = tuple(verdict for verdict in get_args(Verdict) if verdict not in ("pass", "skipped"))
#: Other spellings of a plan's keys.
ALIASES = {axis: f"{axis}s" for axis in AXES} | {
    "known_failure": "known_failures",
    "settings": "vary",
}
_POSITION = re.compile(r"(.*) \(at (?:line (\d+), column (\d+)|end of document)\)", re.DOTALL)
#: tomllib takes quadratic time over the parts of one dotted key.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")
#: Python refuses to print such a number, though tomllib reads it.
_LONG_NUMBER = re.compile(r"\b0[xob][0-9A-Fa-f_]{1000}")
_BARE_WORD = re.compile(r"[^\s,\]}#\"']+")


def read_plan(path: str | Path) -> Plan:
    text = read_text(path, _LIMIT)
    if not text.strip():
        raise UserError(f'{path}: the file is empty; a plan needs a line such as preset = "quick"')
    try:
        return _plan(_parse_toml(text))
    except Mistake as mistake:
        if holds_report(text):
            raise UserError(
                f"{path}: it is a report, and a plan is TOML; to finish its run, use --resume"
            ) from None
        line = _line_of(text, mistake.word)
        raise UserError(f"{path}: {f'line {line}: ' if line else ''}{mistake}") from None


def _plan(document: dict[str, Any]) -> Plan:
    # A newer plan has unknown keys, but its version is the cause to name.
    version = respelt(document, key_spelling).get("schema_version", PLAN_VERSION)
    check_version(version, PLAN_VERSION)
    readers: Readers = {
        "schema_version": int,
        "preset": partial(_one_of, "preset", PRESETS),
        **{f"{axis}s": partial(_several_of, axis, valid) for axis, valid in AXES.items()},
        "vary": _vary,
        "guard": _boolean,
        "timeout": _seconds,
        "known_failures": _known_failures,
    }
    return Plan(**_read_table(document, readers, ALIASES))


def _read_table(table: Any, readers: Readers, aliases: Mapping[str, str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise Mistake(f"expected a table of keys, got {shown(table)}")

    def spelling(key: str) -> str:
        name = aliases.get(key_spelling(key), key_spelling(key))
        if name not in readers:
            raise unknown("key", key, readers)
        return name

    typed = respelt({key: key for key in table}, spelling)
    return {name: _at(key, readers[name], table[key]) for name, key in typed.items()}


def _at(step: str, read: Callable[[Any], Any], value: Any) -> Any:
    try:
        return read(value)
    except Mistake as mistake:
        mistake.word = mistake.word or step
        raise mistake.within(step) from None


def _string(value: Any) -> str:
    if not isinstance(value, str):
        found = str(value).lower() if isinstance(value, bool) else shown(value)
        raise Mistake(f"expected a string in quotes, got {found}")
    if not value.strip():
        raise Mistake("the string is empty")
    return value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _one_of(kind: str, valid: Collection[str], value: Any) -> str:
    return choose(kind, _string(value), valid)


def _several_of(kind: str, valid: Collection[str], values: Any) -> list[str]:
    return choose_all(kind, map(_string, _listed(values)), valid)


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise Mistake(f"expected true or false, without quotes, got {shown(value)}")
    return value


def _seconds(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < 1e9:
        raise Mistake(f"expected a positive number of seconds, got {shown(value)}")
    return float(value)


def _vary(table: Any) -> dict[str, list[str]]:
    if not isinstance(table, dict):
        if not all(isinstance(item, str) for item in _listed(table)):
            raise Mistake(f'expected a [vary] table or "NAME=VALUE" strings, got {shown(table)}')
        table = parse_vary(_listed(table), "each string")
    vary = {}
    for name, key in respelt({key: key for key in table}, variable_spelling).items():
        if not is_variable(name):
            raise Mistake(f"{shown(key)} is not the name of an environment variable", word=key)
        if _is_plan_key(name):
            raise Mistake(f"{key} is a key of the plan; move it above the first [table]", word=key)
        vary[name] = _at(key, _values, table[key])
    choices = [len(values) + 1 for values in vary.values()]  # The site's own value is one more.
    if math.prod(choices[: MAX_CELLS.bit_length()]) > MAX_CELLS:
        raise Mistake(f"the combinations of these values exceed the limit of {MAX_CELLS:,} cells")
    return vary


def _is_plan_key(name: str) -> bool:
    """TOML gives every key below a [table] line to that table, which is easy to forget."""
    return name.lower() in (*Plan.__struct_fields__, *ALIASES)


def _values(values: Any) -> list[str]:
    if values == []:
        raise Mistake("the list of values is empty")
    return list(dict.fromkeys(map(_value, _listed(values))))


def _value(value: Any) -> str:
    if isinstance(value, bool):
        word, meant = ("true", "y") if value else ("false", "n")
        raise Mistake(f'a bare {word} is not a string, and UCX ignores "{word}"; write "{meant}"')
    if not isinstance(value, str | int):
        raise Mistake(f"expected a string in quotes or a whole number, got {shown(value)}")
    if "\0" in str(value):
        raise Mistake("an environment variable cannot hold a NUL character")
    return str(value)


def _known_failures(entries: Any) -> list[KnownFailure]:
    return [_at(f"[{index}]", _known_failure, one) for index, one in enumerate(_listed(entries))]


def _known_failure(entry: Any) -> KnownFailure:
    readers: Readers = {
        "reason": _string,
        "cell": _cell_pattern,
        **{axis: partial(_one_of, axis, valid) for axis, valid in AXES.items()},
        "verdict": partial(_one_of, "failing verdict", FAILURES),
    }
    fields = _read_table({"cell": entry} if isinstance(entry, str) else entry, readers, {})
    if "reason" not in fields:
        raise Mistake('say why it is accepted, in a [[known_failures]] table with reason = "..."')
    if fields.keys() <= {"reason", "verdict"}:
        raise Mistake(f"it would accept failures in every cell; add cell, {', '.join(AXES)}")
    return KnownFailure(**fields)


def _cell_pattern(value: Any) -> str:
    """A cell id or a pattern, whose axes are checked as far as they are spelt out."""
    parts = _string(value).strip().split("/")
    spelt_out = True
    for index, (part, (axis, valid)) in enumerate(zip(parts, AXES.items(), strict=False)):
        # After a *, which can span slashes, a part's position no longer tells its axis.
        spelt_out = spelt_out and not re.search(r"[*?\[]", part)
        if spelt_out:
            parts[index] = "+".join(_one_of(axis, valid, name) for name in part.split("+"))
    if len(parts) != len(AXES) + 1 and "*" not in value:
        raise Mistake(f"{shown(value)} is no cell id; one has the form {'/'.join(AXES)}/site")
    # Only the part that names settings has letters whose case counts.
    return "/".join(part if re.search(r"=|UCX_", part) else part.lower() for part in parts)


def _parse_toml(text: str) -> dict[str, Any]:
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


def _line_of(text: str, word: object) -> int | None:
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
