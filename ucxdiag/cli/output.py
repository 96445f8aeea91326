"""Options and output that the commands which read reports have in common."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ucxdiag.model.errors import UserError

ReportPath = Annotated[
    Path, typer.Argument(metavar="REPORT", help="A file from `matrix --json`, or - for stdin.")
]
OutputPath = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write to this file, atomically."),
]


def format_option(names: Sequence[str]) -> Any:
    def complete(incomplete: str) -> list[str]:
        return [name for name in names if name.startswith(incomplete)]

    listed = f"One of: {', '.join(names)}."
    return typer.Option("--format", "-f", metavar="FORMAT", help=listed, autocompletion=complete)


def wants_colour(output: Path | None) -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return output is None and sys.stdout.isatty() and not plain


def emit(text: str, output: Path | None, sources: Sequence[Path] = ()) -> None:
    """Write UTF-8 whatever the locale, since the formats declare it. Never replace a source."""
    from ucxdiag.files.atomic import write_atomic

    data = text.encode(errors="backslashreplace")
    if output is None or str(output) == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
    elif output.exists() and any(one.exists() and one.samefile(output) for one in sources):
        raise UserError(f"cannot write {output}: it is the report being read; name another file")
    else:
        write_atomic(output, data)
