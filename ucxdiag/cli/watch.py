"""`ucxdiag watch`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import TAKES_A_COMMAND, CommandWords, emit, file_name

SETTINGS = TAKES_A_COMMAND


def command(
    words: CommandWords,
    json_path: Annotated[
        Path | None,
        typer.Option(
            "--json", metavar="FILE", help="Also write the result here.", parser=file_name
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop it then, and show where each rank was."),
    ] = None,
) -> int:
    """Name the buffers that UCX gets wrong in your program, in one run.

    The program's input and output pass through, and the result goes to standard error. UCX is told
    the truth about each such buffer, so the program goes on.

    Example: ucxdiag watch -- mpiexec -n 2 ./app
    """
    from ucxdiag.files.writing import check_writable
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.process.runner import supervised
    from ucxdiag.process.stopping import run_loop
    from ucxdiag.render.watched import watched_json, watched_text
    from ucxdiag.watch.run import watch

    if json_path and str(json_path) != "-":
        check_writable(json_path)
    watched = run_loop(supervised(lambda runner: watch(words, runner), timeout))
    print(f"\n== ucxdiag watch ==\n{watched_text(watched)}", file=sys.stderr)
    if json_path:
        emit(watched_json(watched) + "\n", json_path, backup=_is_another_kind(json_path))
    return EXIT_CODES[watched.status]


def _is_another_kind(path: Path) -> bool:
    """A slip such as `--json app.py` must lose nothing."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return not file.read(16).startswith(b'{\n  "findings":')
