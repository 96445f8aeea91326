"""The `ucxdiag watch` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import TAKES_A_COMMAND, CommandWords, parse_file_name, write_output

SETTINGS = TAKES_A_COMMAND


def command(
    words: CommandWords,
    json_path: Annotated[
        Path | None,
        typer.Option(
            "--json", metavar="FILE", help="Also write the result here.", parser=parse_file_name
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop it then, and show where each rank was."),
    ] = None,
) -> int:
    """Name the buffers that UCX gets wrong in your program, in one run.

    The program's input and output pass through, and the result goes to standard error. UCX is
    corrected about each such buffer, so the program goes on.

    Example: ucxdiag watch -- mpiexec -n 2 ./app
    """
    from ucxdiag.files.writing import check_writable
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.process.runner import run_supervised
    from ucxdiag.render.watched import render_watch_json, render_watch_text
    from ucxdiag.watch.run import watch_command

    if json_path and str(json_path) != "-":
        check_writable(json_path)
    result = run_supervised(lambda runner: watch_command(words, runner), timeout)
    print(f"\n== ucxdiag watch ==\n{render_watch_text(result)}", file=sys.stderr)
    if json_path:
        write_output(render_watch_json(result) + "\n", json_path, backup=_needs_backup(json_path))
    return EXIT_CODES[result.status]


def _needs_backup(path: Path) -> bool:
    """Whether the file is anything but an earlier result, as in a slip like `--json app.py`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return not file.read(16).startswith(b'{\n  "findings":')
