"""Reports as JSON files."""

import json
import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from ucxdiag.errors import Mistake, UserError
from ucxdiag.files.convert import check_version, key_spelling, to_struct
from ucxdiag.files.reading import Limit, read_text
from ucxdiag.model.cell import SITE_COLUMN, Cell, column_name
from ucxdiag.model.plan import MAX_CELLS
from ucxdiag.model.report import SCHEMA_VERSION, Report
from ucxdiag.model.settings import CONTROL
from ucxdiag.text import shown

_LIMIT = Limit(1 << 30, "1 GiB, the limit for a report")
_SOURCE = "`ucxdiag matrix --json FILE` writes one"
#: How a report begins, and what stands before that on its line. A launcher repeats its label.
_OPENING = re.compile(r'^(?P<label>[^{\n]{0,200})\{\s*(?:(?P=label) *)?"schema_version"', re.M)


def encode_report(report: Report) -> bytes:
    return encode_json(report)


def encode_json(struct: msgspec.Struct) -> bytes:
    try:
        return msgspec.json.format(msgspec.json.encode(struct), indent=1) + b"\n"
    except UnicodeEncodeError:
        # Bytes of the environment that are not UTF-8 arrive as surrogates, which msgspec refuses.
        return json.dumps(msgspec.to_builtins(struct), indent=1).encode() + b"\n"


def read_report(path: str | Path) -> Report:
    """The report in a file. Keys that this version does not know are ignored."""
    try:
        document = _parse(read_text(path, _LIMIT))
        _check_outline(document)
        report = to_struct(document, Report)
        _check_ids(report.cells)
        for cell in chain(report.cells, *(pair.cells for pair in report.pairs)):
            _fill_column(cell)
    except Mistake as mistake:
        raise UserError(f"{path}: {mistake}") from None
    except UnicodeEncodeError as error:
        raise UserError(f"{path}: the value {shown(error.object)} is not valid text") from None
    return report


def report_in(path: Path) -> Report | None:
    """The report, if that is what a file holds."""
    with suppress(UserError):
        return read_report(path)
    return None


def holds_report(text: str) -> bool:
    return _OPENING.search(text) is not None


def _parse(text: str) -> Any:
    if not text or text.isspace():
        raise Mistake(f"the file is empty, not a report; {_SOURCE}")
    try:
        return json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_not_a_number)
    except json.JSONDecodeError as error:
        raise Mistake(_syntax_cause(error), f"line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise Mistake("lists or objects are nested too deeply for a report") from None
    except ValueError:
        raise Mistake("a number has too many digits") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        place = f"the object with id {shown(table['id'])}" if "id" in table else ""
        raise Mistake(f"the key {shown(key)} appears twice in one object", place)
    return table


def _not_a_number(name: str) -> object:
    """NaN or Infinity as a type of that name, which conversion then refuses with its place."""
    return type(name, (), {})()


def _syntax_cause(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos : error.pos + 40]
    found = shown(rest.partition("\n")[0])
    opening = _OPENING.search(error.doc)
    if opening and (before := error.doc[: opening.end("label")].strip()):
        label = opening["label"].strip()
        if label and opening[0].count(label) > 1:
            return (
                f"each line begins with {shown(label)}, as `srun -l` or `mpiexec --tag-output` "
                "leaves it; remove that, or give --json a file instead of standard output"
            )
        line = error.doc.count("\n", 0, opening.start()) + 1
        return (
            f"other text ({shown(before.splitlines()[0])}) comes before the report, which begins "
            f"on line {line}; remove that text"
        )
    if not error.doc[: error.pos].strip():
        return f"not JSON (found {found}), so not a report; {_SOURCE}"
    if error.msg == "Extra data":
        return f"text follows the end of the report (found {found})"
    last_word = len(rest) < 40 and not any(mark in rest for mark in "}]")
    if last_word or error.msg.startswith("Unterminated string"):
        return "the JSON stops before its end: the report is truncated"
    return f"not valid JSON: {error.msg.removesuffix(' at').lower()} (found {found})"


def _check_outline(document: Any) -> None:
    """Look at the version before anything else: a newer report may differ in any other way."""
    items = document.items() if isinstance(document, dict) else ()
    top = {key_spelling(key): value for key, value in items}
    if "schema_version" not in top:
        raise Mistake(f"not a report, as the key 'schema_version' is missing; {_SOURCE}")
    check_version(top["schema_version"], SCHEMA_VERSION)
    if isinstance(cells := top.get("cells"), list) and len(cells) > MAX_CELLS:
        raise Mistake(f"there are {len(cells):,}, and the limit is {MAX_CELLS:,} cells", "cells")


def _check_ids(cells: list[Cell]) -> None:
    seen: dict[str, int] = {}
    for index, cell in enumerate(cells):
        if (first := seen.setdefault(cell.id, index)) != index:
            cause = f"duplicate id {shown(cell.id)}, which cells[{first}] has too"
            raise Mistake(cause, f"cells[{index}].id")


def _fill_column(cell: Cell) -> None:
    """`column` and `purpose` are optional, and their defaults suit only the site's cells."""
    if cell.site:
        return
    if cell.column == SITE_COLUMN:
        cell.column = column_name(cell.settings) if cell.settings else "other"
    if cell.purpose == "site":
        cell.purpose = "control" if cell.change == CONTROL else "vary"
