"""Reading and writing reports as JSON."""

import json
import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from ucxdiag.errors import InvalidValueError, UserError
from ucxdiag.files.reading import read_text
from ucxdiag.files.versions import check_version
from ucxdiag.model.cell import SITE_COLUMN, Cell, column_name
from ucxdiag.model.plan import MAX_CELLS
from ucxdiag.model.report import SCHEMA_VERSION, Report
from ucxdiag.model.settings import CONTROL
from ucxdiag.text import quote_value, shorten

_NOT_A_REPORT = "not a report; `ucxdiag matrix --json FILE` writes one"
#: How a report begins, and what stands before that on its line. A launcher repeats its label.
_OPENING = re.compile(r'^(?P<label>[^{\n]{0,200})\{\s*(?:(?P=label) *)?"schema_version"', re.M)


def encode_json(struct: msgspec.Struct) -> bytes:
    """Return a report, or any other struct, as indented JSON with a final newline."""
    try:
        return msgspec.json.format(msgspec.json.encode(struct), indent=1) + b"\n"
    except UnicodeEncodeError:
        # Bytes of the environment that are not UTF-8 arrive as surrogates, which msgspec refuses.
        return json.dumps(msgspec.to_builtins(struct), indent=1).encode() + b"\n"


def read_report(path: str | Path) -> Report:
    """Return the report in a file, ignoring keys from later releases. Raises UserError."""
    text = read_text(path, 1 << 30, "1 GiB, the limit for a report")
    try:
        # msgspec's own parser would refuse the surrogates that `encode_json` writes. NaN is read
        # as a string, which no number's field accepts.
        document = json.loads(text, object_pairs_hook=_refuse_repeated_keys, parse_constant=str)
        _check_outline(document)
        report = msgspec.convert(document, Report)
        _check_ids(report.cells)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}: {_describe_syntax_error(error)}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UserError(f"{path}: {shorten(str(error), 400)}") from None
    for cell in chain(report.cells, *(pair.cells for pair in report.pairs)):
        _fill_in_column(cell)
    return report


def read_report_or_none(path: Path) -> Report | None:
    """Return the report in a file, or None if the file holds anything else."""
    with suppress(UserError):
        return read_report(path)
    return None


def holds_report(text: str) -> bool:
    """Whether a report begins anywhere in the text, even behind a launcher's labels."""
    return _OPENING.search(text) is not None


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidValueError(f"the key {quote_value(key)} appears twice in one object")
    return table


def _describe_syntax_error(error: json.JSONDecodeError) -> str:
    """Name what a batch job most often does to a report on its standard output."""
    text = error.doc
    if not text.strip():
        return f"the file is empty, {_NOT_A_REPORT}"
    opening = _OPENING.search(text)
    if opening and (before := text[: opening.end("label")].strip()):
        label = opening["label"].strip()
        if label and opening[0].count(label) > 1:
            return (
                f"each line begins with {quote_value(label)}, as `srun -l` or "
                "`mpiexec --tag-output` leaves it; remove that, or give --json a file instead of "
                "standard output"
            )
        line = text.count("\n", 0, opening.start()) + 1
        return (
            f"other text ({quote_value(before.splitlines()[0])}) comes before the report, which "
            f"begins on line {line}; remove that text"
        )
    if not text.lstrip().startswith("{"):
        return f"not JSON, so {_NOT_A_REPORT}"
    if error.msg == "Extra data":
        return f"text follows the end of the report, on line {error.lineno}"
    if "}" not in text[error.pos :] or error.msg.startswith("Unterminated"):
        return "the JSON stops before its end: the report is truncated"
    return f"not valid JSON: {error}"


def _check_outline(document: Any) -> None:
    if not isinstance(document, dict) or "schema_version" not in document:
        raise InvalidValueError(f"it has no 'schema_version', so it is {_NOT_A_REPORT}")
    check_version(document["schema_version"], SCHEMA_VERSION)
    if isinstance(cells := document.get("cells"), list) and len(cells) > MAX_CELLS:
        raise InvalidValueError(f"it has {len(cells):,}, and the limit is {MAX_CELLS:,} cells")


def _check_ids(cells: list[Cell]) -> None:
    first_index: dict[str, int] = {}
    for index, cell in enumerate(cells):
        if (first := first_index.setdefault(cell.id, index)) != index:
            cause = f"duplicate id {quote_value(cell.id)}, which cells[{first}] has too"
            raise InvalidValueError(f"cells[{index}].id: {cause}")


def _fill_in_column(cell: Cell) -> None:
    """Derive `column` and `purpose` where a report omits them, as their defaults mean the site."""
    if cell.site:
        return
    if cell.column == SITE_COLUMN:
        cell.column = column_name(cell.settings) if cell.settings else "other"
    if cell.purpose == "site":
        cell.purpose = "control" if cell.change == CONTROL else "vary"
