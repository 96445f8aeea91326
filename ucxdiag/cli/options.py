"""The options that several commands have, and where `--output` sends a result."""

import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ucxdiag.cluster.ranks import reaches_terminal
from ucxdiag.errors import UserError
from ucxdiag.text import printable

TEXT_OR_JSON = ("text", "json")


def choice_option(*flags: str, names: Collection[str], metavar: str, help: str) -> Any:
    """Return an option that offers `names` for completion.

    It accepts any value: the command has to check what was typed, with `choose`.
    """
    return typer.Option(*flags, metavar=metavar, help=help, autocompletion=lambda: list(names))


def format_option(names: Collection[str]) -> Any:
    """Return the option `--format`, with these choices."""
    listed = f"One of: {', '.join(names)}."
    return choice_option("--format", "-f", names=names, metavar="FORMAT", help=listed)


def parse_file_name(typed: str) -> Path:
    """Return the path of a file to write, or raise UserError if it was typed as a directory.

    Path would drop the final slash, and so make a file of what was meant for a directory.
    """
    if typed.endswith(("/", "/.")):
        raise UserError(f"{printable(typed)} names a directory; name a file in it")
    return Path(typed)


TextOrJson = Annotated[
    str, choice_option("--format", names=TEXT_OR_JSON, metavar="text|json", help="How to print.")
]
ReportPath = Annotated[
    Path, typer.Argument(metavar="REPORT", help="A file from `matrix --json`, or - for stdin.")
]
OutputPath = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write to this file, atomically.",
        parser=parse_file_name,
    ),
]
Redact = Annotated[
    bool, typer.Option("--redact", help="Remove host and user names, home paths and secrets.")
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Print every section, not one screen.")
]
CommandWords = Annotated[
    list[str],
    typer.Argument(
        metavar="COMMAND", help="Your program, usually with its launcher. Put -- before it."
    ),
]
#: Options after the command's first word are the command's, even without `--`.
TAKES_A_COMMAND = {"context_settings": {"allow_interspersed_args": False}}
RunTimeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="How long until a run counts as a hang.")
]


def wants_colour(output: Path | None = None, descriptor: int = 1) -> bool:
    """Whether a result that is not written to the file `output` reaches a colour terminal."""
    return output is None and not os.environ.get("NO_COLOR") and reaches_terminal(descriptor)


def check_timeout(seconds: float | None) -> None:
    """Raise UserError unless a `--timeout` that was given is a time that a clock can reach."""
    if seconds is not None and not 0 < seconds < 1e9:
        raise UserError(f"--timeout takes a positive number of seconds below 1e9, not {seconds:g}")


def name_source(path: Path) -> Path | None:
    """Return a report's path if another command could read the same report from it."""
    return path if str(path) != "-" and not str(path).startswith(("/dev/", "/proc/")) else None


def print_launcher_note(status: int) -> None:
    """Explain the notice that Open MPI's mpiexec prints after any exit status but 0."""
    from ucxdiag.render.document import Row
    from ucxdiag.render.terminal import format_rows

    if status and "OMPI_COMM_WORLD_RANK" in os.environ:
        note = f"mpiexec calls status {status} an aborted job, but ucxdiag ended normally."
        print(*format_rows([Row("Note", [note])], wants_colour()), flush=True)


def write_output(
    text: str,
    output: Path | None,
    sources: Sequence[Path] = (),
    *,
    backup: bool = False,
    started: str = "",
    mode: int | None = None,
) -> None:
    """Write a result to the file `output`, or to standard output.

    It is written as UTF-8 whatever the locale, since the formats declare that. None of `sources` is
    ever replaced. With `backup`, what the file held is kept as FILE~. A report is always kept so,
    unless the text is itself the report of a later run, whose start time is `started`.
    `mode` limits the file's permissions.
    """
    from ucxdiag.files.report_file import read_report_or_none
    from ucxdiag.files.writing import back_up, is_stream, write_atomic

    data = text.encode(errors="backslashreplace")
    sys.stdout.flush()
    if output is None or str(output) == "-":
        sys.stdout.buffer.write(data)
        return
    if output.is_file() and not is_stream(output):
        inputs = (Path("/dev/stdin") if str(source) == "-" else source for source in sources)
        if any(path.exists() and path.samefile(output) for path in inputs):
            raise UserError(f"cannot write {output}: it is the report being read; name another")
        if backup or ((old := read_report_or_none(output)) and old.started >= started):
            back_up(output, data)
    write_atomic(output, data, mode=mode)
