"""From parsed JSON or TOML to structs, forgiving letter case and naming the place of a mistake."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from ucxdiag.axes import TRANSPORTS
from ucxdiag.errors import Mistake
from ucxdiag.names import choose, name_spelling, variable_spelling
from ucxdiag.text import shown

T = TypeVar("T")
Tidy = Callable[[Any], Any]

_PLAIN_TYPES = {
    "str": "a string",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table of keys",
}
_LOCATED = re.compile(r"(?P<cause>.*?)(?: - at `(?:key` in `)?\$\.?(?P<place>.*)`)?", re.DOTALL)


def to_struct(document: Any, kind: type[T]) -> T:
    """Convert a document, dropping keys that `kind` lacks. Raises Mistake."""
    tidy = _tidier(inspect.type_info(kind))
    try:
        return msgspec.convert(tidy(document) if tidy else document, kind)
    except msgspec.ValidationError as error:
        located = _LOCATED.fullmatch(str(error))
        assert located
        raise Mistake(_plain(located["cause"]), located["place"] or "") from None


def check_version(version: object, newest: int) -> None:
    if type(version) is not int or version < 1:
        cause = f"expected a whole number such as {newest}, got {shown(version)}"
        raise Mistake(cause, "schema_version", "schema_version")
    if version > newest:
        cause = f"{shown(version)} is newer than this ucxdiag reads ({newest}); upgrade ucxdiag"
        raise Mistake(cause, "schema_version", "schema_version")


def key_spelling(key: str) -> str:
    return name_spelling(key).replace("-", "_")


def id_spelling(cell_id: str) -> str:
    """A cell id with its axes in lower case. Its settings hold values, so they stay as they are."""
    axes, _, column = cell_id.rpartition("/")
    if axes.count("/") != 3 or axes.partition("/")[0].lower() not in TRANSPORTS:
        return cell_id
    return f"{axes.lower()}/{'site' if column.lower() == 'site' else column}"


def respelt(table: Mapping[str, Any], spelling: Callable[[str], str]) -> dict[str, Any]:
    """A table with its keys respelt. Two that come out the same are ambiguous."""
    typed: dict[str, str] = {}
    for key in table:
        first = typed.setdefault(spelling(key), key)
        if first != key:
            raise Mistake(f"{shown(first)} and {shown(key)} mean the same; keep one", word=key)
    return {name: table[key] for name, key in typed.items()}


#: Plain string fields that hold names, by field or by struct and field, with their spelling.
_NAMES: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("transport", "transports", "order", "orders", "preset"), name_spelling),
    **dict.fromkeys(("allocator", "allocators", "peer_allocator"), name_spelling),
    **dict.fromkeys(("operation", "operations", "finding", "Finding.id", "stage"), name_spelling),
    **dict.fromkeys(
        ("Cell.settings", "set", "unset", "reasons", "vary", "edge_only"), variable_spelling
    ),
    **dict.fromkeys(("Setting.name", "Workaround.name"), variable_spelling),
    **dict.fromkeys(("Cell.id", "Finding.cells", "fixes", "remaining"), id_spelling),
    **dict.fromkeys(("sped_up", "still_slow"), id_spelling),
    **dict.fromkeys(("Report.known_failures", "HostResult.failures"), id_spelling),
}


def _tidier(kind: inspect.Type, spelling: Callable[[str], str] | None = None) -> Tidy | None:
    """What respells values of a type, or None where nothing needs it.

    It is built once for each type, so that a large report costs one quick pass. Values of the
    wrong type go through untouched, for msgspec to refuse.
    """
    match kind:
        case inspect.StructType():
            return _struct_tidier(kind.cls)
        case inspect.UnionType():
            return next(filter(None, (_tidier(one, spelling) for one in kind.types)), None)
        case inspect.LiteralType():
            return _choice_tidier(tuple(map(str, kind.values)))
        case inspect.ListType() if item := _tidier(kind.item_type, spelling):
            return lambda value: _tidy_list(value, item) if isinstance(value, list) else value
        case inspect.DictType() if spelling:
            return lambda value: respelt(value, spelling) if isinstance(value, dict) else value
        case inspect.StrType() if spelling:
            return lambda value: spelling(value) if isinstance(value, str) else value
    return None


@cache
def _struct_tidier(struct: type[msgspec.Struct]) -> Tidy:
    fields = {field.name: field for field in inspect.type_info(struct).fields}  # type: ignore[attr-defined]
    tidiers = {
        name: tidy
        for name, field in fields.items()
        if (tidy := _tidier(field.type, _NAMES.get(f"{struct.__name__}.{name}", _NAMES.get(name))))
    }

    def tidy_struct(table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        if not table.keys() <= fields.keys():
            known = {key: value for key, value in table.items() if key_spelling(key) in fields}
            table = respelt(known, key_spelling)
        for name, tidy in tidiers.items():
            if value := table.get(name):
                try:
                    table[name] = tidy(value)
                except Mistake as mistake:
                    raise mistake.within(name) from None
        return table

    return tidy_struct


def _choice_tidier(valid: tuple[str, ...]) -> Tidy:
    def tidy_choice(value: Any) -> Any:
        if value in valid or not isinstance(value, str):
            return value
        return choose("value", value, valid)

    return tidy_choice


def _tidy_list(values: list[Any], tidy: Tidy) -> list[Any]:
    for index, value in enumerate(values):
        try:
            values[index] = tidy(value)
        except Mistake as mistake:
            raise mistake.within(f"[{index}]") from None
    return values


def _plain(cause: str) -> str:
    """msgspec's complaint in the words of someone who edits files."""
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return f"the key {missing[1]!r} is missing"

    def types(quoted: re.Match[str]) -> str:
        return " or ".join(_PLAIN_TYPES.get(name, name) for name in quoted[1].split(" | "))

    return re.sub(r"`([^`]*)`", types, cause[:1].lower() + cause[1:])
