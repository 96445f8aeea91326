"""The entry point: lists the commands, and turns every error into one line and exit status 3."""

import os
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer

from ucxdiag import __version__
from ucxdiag.cli.streams import prepare_streams
from ucxdiag.cluster.ranks import place_in_job
from ucxdiag.errors import UserError

#: Each module has a function `command`, and imports what it needs only when that is called.
COMMANDS = {
    "matrix": "matrix",
    "doctor": "doctor",
    "explain": "explain",
    "watch": "watch",
    "try": "try_",
    "imports": "imports",
    "guard": "guard",
    "recommend": "recommend",
    "report": "report",
    "diff": "diff",
    "repro": "repro",
    "schema": "schema",
}
UNKNOWN = 3
#: Rank 0 speaks for all the ranks of these. Any other command runs by itself on each.
_COLLECTIVE = ("matrix", "doctor")
_SECONDS_FOR_RANK_0 = 3

# Typer has changed where it keeps this class, but BadParameter has always derived from it.
_UsageError: Any = typer.BadParameter.__base__


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ucxdiag {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find out whether UCX takes GPU memory for host memory, and prove a fix.

    After an upgrade, run `mpiexec -n 2 ucxdiag matrix`. After a crash, run `ucxdiag explain LOG`.

    Exit status: 0 ok, 1 warning, 2 critical, 3 unknown (nothing tested, or bad input).
    """


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, module_name in COMMANDS.items():
        module = import_module(f"ucxdiag.cli.{module_name}")
        app.command(name, **getattr(module, "SETTINGS", {}))(module.command)
    return app


def _usage_message(error: Any) -> str:
    """The complaint, with the valid choices where the parser leaves them out."""
    message = " ".join(error.format_message().split())
    if error.ctx is None:
        return message
    if hasattr(error, "possibilities"):
        parameters = error.ctx.command.params
        flags = [flag for one in parameters for flag in one.opts if flag.startswith("--")]
        return f"no such option {error.option_name}; choose from {', '.join(flags)}"
    if message.startswith(("No such command", "Missing command")):
        return f"{message} Choose from {', '.join(COMMANDS)}."
    return message


def _error_message(error: Exception) -> str:
    if isinstance(error, ExceptionGroup):
        return _error_message(error.exceptions[0])
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename or 'input or output failed'}: {error.strerror or error}"
    if os.environ.get("UCXDIAG_TRACEBACK"):
        raise error
    return f"internal error: {error!r} (UCXDIAG_TRACEBACK=1 shows where)"


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    try:
        status = build_app()(list(arguments), prog_name="ucxdiag", standalone_mode=False)
        sys.stdout.flush()
    except _UsageError as error:
        message = _usage_message(error)
    except (typer.Abort, KeyboardInterrupt):
        message = "interrupted"
    except Exception as error:
        message = _error_message(error)
    else:
        # Typer answers Ctrl-C with 130, which monitoring does not know.
        return min(status, UNKNOWN) if isinstance(status, int) else 0
    if not (arguments and arguments[0] in _COLLECTIVE and _rank_0_says_it()):
        print(f"ucxdiag: {message}", file=sys.stderr)
    return UNKNOWN


def _rank_0_says_it() -> bool:
    """All ranks have the same command line, and 500 copies of one complaint help nobody."""
    try:
        if place_in_job(os.environ).rank == 0:
            return False
        # A launcher may answer a failing rank by killing rank 0 before it has spoken.
        time.sleep(_SECONDS_FOR_RANK_0)
    except (UserError, KeyboardInterrupt):
        return False
    # Open MPI would have ended this rank by now if rank 0 had failed too.
    return "OMPI_COMM_WORLD_RANK" not in os.environ


def main() -> NoReturn:
    prepare_streams()
    sys.exit(run(sys.argv[1:]))
