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
from ucxdiag.cluster.ranks import read_rank_info
from ucxdiag.errors import Unavailable, UserError
from ucxdiag.text import print_message

#: The module of each command. It has a function `command`, and imports what it needs only when
#: that is called.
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
_EXIT_UNKNOWN = 3
#: For these commands, rank 0 reports for all ranks. Any other command runs by itself on each rank.
_COLLECTIVE_COMMANDS = ("matrix", "doctor")
_SECONDS_FOR_RANK_0 = 3

# Typer has changed where it keeps this class, but BadParameter has always derived from it.
_UsageError: Any = typer.BadParameter.__base__


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ucxdiag {__version__}")
        raise typer.Exit


def _accept_global_options(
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
    """Return the parser of the command line, with every command."""
    app = typer.Typer(
        callback=_accept_global_options,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, module_name in COMMANDS.items():
        module = import_module(f"ucxdiag.cli.{module_name}")
        app.command(name, **getattr(module, "SETTINGS", {}))(module.command)
    return app


def _describe_usage_error(error: Any) -> str:
    """Return the parser's complaint, with the valid choices where it leaves them out."""
    message = " ".join(error.format_message().split())
    if error.ctx is None:
        return message
    if hasattr(error, "possibilities"):
        parameters = error.ctx.command.params
        flags = [flag for option in parameters for flag in option.opts if flag.startswith("--")]
        return f"no such option {error.option_name}; choose from {', '.join(flags)}"
    if message.startswith(("No such command", "Missing command")):
        return f"{message} Choose from {', '.join(COMMANDS)}."
    return message


def _describe_error(error: Exception) -> str:
    if isinstance(error, ExceptionGroup):
        return _describe_error(error.exceptions[0])
    if isinstance(error, UserError | Unavailable):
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
        message = _describe_usage_error(error)
    except (typer.Abort, KeyboardInterrupt):
        message = "interrupted"
    except Exception as error:
        message = _describe_error(error)
    else:
        # Typer answers Ctrl-C with 130, which monitoring does not know.
        return min(status, _EXIT_UNKNOWN) if isinstance(status, int) else 0
    if not (arguments and arguments[0] in _COLLECTIVE_COMMANDS and _wait_for_rank_0_to_report()):
        print_message(message)
    return _EXIT_UNKNOWN


def _wait_for_rank_0_to_report() -> bool:
    """Give rank 0 time to print the error, and return whether this rank can leave that to it.

    All ranks have the same command line, and 500 copies of one complaint help nobody.
    """
    try:
        if read_rank_info(os.environ).rank == 0:
            return False
        # A launcher may answer a failing rank by killing rank 0 before that has printed the error.
        time.sleep(_SECONDS_FOR_RANK_0)
    except (UserError, KeyboardInterrupt):
        return False
    # Open MPI would have ended this rank by now if rank 0 had failed too.
    return "OMPI_COMM_WORLD_RANK" not in os.environ


def main() -> NoReturn:
    """Run the process's command line, and exit with its status."""
    prepare_streams()
    sys.exit(run(sys.argv[1:]))
