"""Reading a plan from a TOML file.

An unnoticed mistake in a plan would test the wrong thing, so every key and name is checked.
msgspec checks the types. This module adds the other spellings that docs/plan-files.md allows.
"""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from ucxdiag.axes import AXES, PRESETS
from ucxdiag.errors import InvalidValueError, UserError
from ucxdiag.files.reading import read_text
from ucxdiag.files.report_file import holds_report
from ucxdiag.files.versions import check_version
from ucxdiag.model.cell import Verdict
from ucxdiag.model.plan import MAX_CELLS, PLAN_VERSION, KnownFailure, Plan, count_vary_combinations
from ucxdiag.names import choose, choose_all, is_variable, normalise_variable, parse_vary
from ucxdiag.text import quote_value, shorten

FAILING_VERDICTS = tuple(name for name in get_args(Verdict) if name not in ("pass", "skipped"))
#: Other names for a plan's keys.
_ALIASES = {axis: f"{axis}s" for axis in AXES} | {
    "known_failure": "known_failures",
    "settings": "vary",
}
_TOML_RULES = 'a string needs straight quotes, as in "no", and a key may be given only once'
#: tomllib takes quadratic time over the parts of one dotted key.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")

_T = TypeVar("_T")
_Strings: TypeAlias = str | list[str]


class _KnownFailureTable(KnownFailure):
    """One `[[known_failures]]` table, whose names are checked and put in lower case."""

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise InvalidValueError("the reason is empty; say why the failure is accepted")
        for axis, valid in AXES.items():
            if (name := getattr(self, axis)) is not None:
                setattr(self, axis, choose(axis, name, valid))
        if self.cell is not None:
            self.cell = _check_cell_pattern(self.cell)
        if self.verdict is not None:
            self.verdict = choose("failing verdict", self.verdict, FAILING_VERDICTS)
        if all(getattr(self, key) is None for key in ("cell", *AXES)):
            raise InvalidValueError(
                f"it would accept failures in every cell; add cell, {', '.join(AXES)}"
            )


class _PlanFile(Struct):
    """The types that a plan's keys may have in a file, where one value can stand for a list."""

    schema_version: int = PLAN_VERSION
    preset: str = "default"
    transports: _Strings = []
    allocators: _Strings = []
    orders: _Strings = []
    operations: _Strings = []
    vary: dict[str, Any] | _Strings = {}
    guard: bool = False
    timeout: Annotated[float, Meta(gt=0, lt=1e9)] | None = None
    known_failures: list[_KnownFailureTable] = []


def read_plan(path: str | Path) -> Plan:
    """Return the plan in a file, with every name in its plain spelling. Raises UserError."""
    text = read_text(path, 1 << 20, "1 MiB, the limit for a plan; a report goes with --resume")
    if not text.strip():
        raise UserError(f'{path}: the file is empty; a plan needs a line such as preset = "quick"')
    if _LONG_KEY.search(text):
        raise UserError(f"{path}: a dotted key is too long")
    try:
        return _build_plan(tomllib.loads(text + "\n"))
    except tomllib.TOMLDecodeError as error:
        cause = f"not valid TOML: {error}; {_TOML_RULES}"
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = str(error)
    if holds_report(text):
        cause = "it is a report, and a plan is TOML; to finish its run, use --resume"
    raise UserError(f"{path}: {shorten(cause, 2000)}")


def _build_plan(document: dict[str, Any]) -> Plan:
    document = _rename_keys(document, _normalise_plan_key)
    check_version(document.get("schema_version", PLAN_VERSION), PLAN_VERSION)
    choose_all("key", document, _PlanFile.__struct_fields__)  # Refuses an unknown key.
    entries = _as_list(document.get("known_failures", []))
    document["known_failures"] = [
        _rename_keys(entry, _check_known_failure_key) if isinstance(entry, dict) else entry
        for entry in entries
    ]
    written = msgspec.convert(document, _PlanFile)
    fields = msgspec.to_builtins(written)
    fields["preset"] = choose("preset", written.preset, PRESETS)
    fields["vary"] = _check_vary(written.vary)
    for axis, valid in AXES.items():
        fields[f"{axis}s"] = choose_all(axis, _as_list(fields[f"{axis}s"]), valid)
    return msgspec.convert(fields, Plan)


def _as_list(value: _T | list[_T]) -> list[_T]:
    return value if isinstance(value, list) else [value]


def _rename_keys(table: dict[str, Any], rename: Callable[[str], str]) -> dict[str, Any]:
    """Return the table with each key renamed, refusing two keys that become one."""
    original: dict[str, str] = {}
    for key in table:
        if (first := original.setdefault(rename(key), key)) != key:
            raise InvalidValueError(
                f"{quote_value(first)} and {quote_value(key)} mean the same; keep one"
            )
    return {name: table[key] for name, key in original.items()}


def _normalise_plan_key(key: str) -> str:
    name = key.strip().lower().replace("-", "_")
    return _ALIASES.get(name, name)


def _check_known_failure_key(key: str) -> str:
    return choose("key of a known failure", key, KnownFailure.__struct_fields__)


def _check_vary(written: dict[str, Any] | _Strings) -> dict[str, list[str]]:
    """Return each variable's values, from a `[vary]` table or from NAME=VALUE strings."""
    table = written if isinstance(written, dict) else parse_vary(_as_list(written), "vary")
    vary = {
        name: _check_values(name, _as_list(values))
        for name, values in _rename_keys(table, normalise_variable).items()
    }
    if count_vary_combinations(vary) >= MAX_CELLS:
        raise InvalidValueError(f"vary: its combinations exceed the limit of {MAX_CELLS:,} cells")
    return vary


def _check_values(name: str, values: list[Any]) -> list[str]:
    """Return one variable's values as strings, without repeats."""
    if not is_variable(name):
        raise InvalidValueError(
            f"vary: {quote_value(name)} is not the name of an environment variable"
        )
    # TOML gives every key below a [table] line to that table, which is easy to forget.
    if _normalise_plan_key(name) in Plan.__struct_fields__:
        raise InvalidValueError(f"{name} is a key of the plan; move it above the first [table]")
    if not values:
        raise InvalidValueError(f"vary.{name}: the list of values is empty")
    for value in values:
        if isinstance(value, bool):
            word, wanted = ("true", "y") if value else ("false", "n")
            cause = f'a bare {word} is not a string, and UCX ignores "{word}"; write "{wanted}"'
        elif not isinstance(value, str | int):
            cause = f"expected a string in quotes or a whole number, got {quote_value(value)}"
        elif "\0" in str(value):
            cause = "an environment variable cannot hold a NUL character"
        else:
            continue
        raise InvalidValueError(f"vary.{name}: {cause}")
    return list(dict.fromkeys(map(str, values)))


def _check_cell_pattern(pattern: str) -> str:
    """Return a cell id or a pattern in lower case, checking its axes up to the first wildcard."""
    parts = pattern.strip().split("/")
    for index, (part, (axis, valid)) in enumerate(zip(parts, AXES.items(), strict=False)):
        # After a *, which can span slashes, a part's position does not tell its axis.
        if re.search(r"[*?\[]", part):
            break
        parts[index] = "+".join(choose(axis, name, valid) for name in part.split("+"))
    if len(parts) != len(AXES) + 1 and "*" not in pattern:
        raise InvalidValueError(
            f"{quote_value(pattern)} is no cell id; one has the form {'/'.join(AXES)}/site"
        )
    # Only the part that names settings has letters whose case counts.
    return "/".join(part if re.search(r"=|UCX_", part) else part.lower() for part in parts)
