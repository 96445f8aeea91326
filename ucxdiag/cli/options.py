"""The options that several commands have, and where `--output` sends a result."""

import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ucxdiag.errors import UserError
from ucxdiag.text import printable

TEXT_OR_JSON = ("text", "json")


def choice_option(*flags: str, names: Collection[str], metavar: str, help: str) -> Any:
    """It offers `names` for completion. The command checks what was typed, with `choose`."""
    return typer.Option(*flags, metavar=metavar, help=help, autocompletion=lambda: list(names))


def format_option(names: Collection[str]) -> Any:
    listed = f"One of: {', '.join(names)}."
    return choice_option("--format", "-f", names=names, metavar="FORMAT", help=listed)


TextOrJson = Annotated[
    str, choice_option("--format", names=TEXT_OR_JSON, metavar="text|json", help="How to print.")
]
ReportPath = Annotated[
    Path, typer.Argument(metavar="REPORT", help="A file from `matrix --json`, or - for stdin.")
]
OutputPath = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write to this file, atomically."),
]
Redact = Annotated[
    bool, typer.Option("--redact", help="Remove host names, user names and home paths.")
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Print every section, not one screen.")
]
RunTimeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="How long until a run counts as a hang.")
]


def wants_colour(output: Path | None) -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return output is None and sys.stdout.isatty() and not plain


def emit(
    text: str, output: Path | None, sources: Sequence[Path] = (), *, backup: bool = False
) -> None:
    """Write UTF-8 whatever the locale, since the formats declare it. Never replace a source."""
    from ucxdiag.files.writing import keep_old, write_atomic

    data = text.encode(errors="backslashreplace")
    if output is None or str(output) == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
    elif output.exists() and any(one.exists() and one.samefile(output) for one in sources):
        raise UserError(f"cannot write {output}: it is the report being read; name another file")
    else:
        if backup and (kept := keep_old(output, data)):
            print(printable(f"ucxdiag: what {output} held is kept as {kept}"), file=sys.stderr)
        write_atomic(output, data)
