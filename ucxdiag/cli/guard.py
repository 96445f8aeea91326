"""The `ucxdiag guard` command."""

import os
import signal
from typing import Annotated

import typer

from ucxdiag.cli.options import TAKES_A_COMMAND
from ucxdiag.errors import Unavailable, UserError
from ucxdiag.text import printable

SETTINGS = TAKES_A_COMMAND


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="COMMAND", help="Your program, with or without its launcher. Put -- before it."
        ),
    ] = None,
    path: Annotated[
        bool, typer.Option("--path", help="Print the library's path, for LD_PRELOAD.")
    ] = False,
) -> int:
    """Run a command with the guard preloaded.

    The guard makes UCX ask the driver about GPU addresses that its cache lacks. It relies on UCX's
    internals, so prove it first with `matrix --guard` or `try --guard`. The exit status is the
    command's.

    Example: mpiexec -n 2 ucxdiag guard -- ./app
    """
    from ucxdiag.native import build_ld_preload
    from ucxdiag.process.delivery import PRELOAD, find_rank_programs, skip_env, to_every_rank

    if path == bool(words):
        raise UserError("give either a command, as in `ucxdiag guard -- ./app`, or --path")
    try:
        library = build_ld_preload("guard")
    except Unavailable as error:
        raise UserError(str(error)) from None
    if not words:
        print(library)
        return 0
    launch = to_every_rank(words, os.environ, {PRELOAD: library}, {}, allow_cores=True)
    # A plain program needs no shell in front of it, which would drop exported functions.
    if find_rank_programs(words) or skip_env(words, 0, len(words)):
        words = launch.command
    # Python ignores these signals, and the command would inherit that through exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, launch.environment)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it has no name"
        hint = f"; try ./{words[0]}" if "/" not in words[0] and os.path.isfile(words[0]) else ""
        raise UserError(printable(f"cannot start {words[0]!r}: {reason}{hint}")) from None
