"""The `ucxdiag watch` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import (
    TAKES_A_COMMAND,
    CommandWords,
    check_timeout,
    parse_file_name,
    wants_colour,
    write_output,
)

SETTINGS = TAKES_A_COMMAND


def command(
    words: CommandWords,
    json_path: Annotated[
        Path | None,
        typer.Option(
            "--json",
            metavar="FILE",
            help="Also write the result here, and refresh it as the program runs.",
            parser=parse_file_name,
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Stop it then, and show where each rank was."),
    ] = None,
    no_races: Annotated[
        bool, typer.Option("--no-races", help="Do not look for races with the GPU's work.")
    ] = False,
) -> int:
    """Find your program's GPU races, slow routes and wrong buffers.

    The program runs once. Its input and output pass through, and the result goes to standard
    error. UCX is corrected about each wrong buffer, so the program goes on.

    Example: ucxdiag watch -- mpiexec -n 2 ./app
    """
    from ucxdiag.files.writing import check_writable, is_stream
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.model.watch import WatchResult
    from ucxdiag.process.runner import run_supervised
    from ucxdiag.render.terminal import render_page_as_text
    from ucxdiag.render.watched import build_watch_page, render_watch_json
    from ucxdiag.watch.run import watch_command

    check_timeout(timeout)
    if json_path and str(json_path) != "-":
        check_writable(json_path)

    def save(result: WatchResult) -> None:
        if json_path:
            # The command line may hold a secret under a name that is not recognised.
            text = render_watch_json(result) + "\n"
            write_output(text, json_path, backup=_needs_backup(json_path), mode=0o600)

    can_refresh = json_path and str(json_path) != "-" and not is_stream(json_path)
    result = run_supervised(
        lambda runner: watch_command(
            words,
            runner,
            with_races=not no_races,
            on_progress=save if can_refresh else None,
        ),
        timeout,
    )
    text = render_page_as_text(build_watch_page(result), wants_colour(descriptor=2))
    print(f"\n{text}", end="", file=sys.stderr)
    save(result)
    return EXIT_CODES[result.status]


def _needs_backup(path: Path) -> bool:
    """Whether the file is anything but an earlier result, as in a slip like `--json app.py`."""
    if not path.is_file():
        return False
    try:
        return not {"program_exit", "ranks_watched"} <= json.loads(path.read_bytes()).keys()
    except (ValueError, AttributeError, RecursionError):
        return True
