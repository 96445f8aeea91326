"""What scripts/stack, scripts/test and scripts/demo run."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from . import checkout, guest, names, stacks
from .cache import CHECKOUT
from .errors import RigError

USAGE = "usage: scripts/stack NAME -- COMMAND...   (NAME is like pip or ompi4-ucx1.9)"

#: The exit statuses that env and timeout use, so that none is taken for one of ucxdiag's.
RIG_FAILED, CANNOT_RUN, NOT_FOUND = 125, 126, 127


def _fail(message: object, status: int) -> NoReturn:
    print(f"rig: {message}", file=sys.stderr)
    sys.exit(status)


@contextmanager
def _setting_up() -> Iterator[None]:
    try:
        yield
    except (RigError, OSError) as error:
        _fail(error, RIG_FAILED)
    except KeyboardInterrupt:
        _fail("interrupted", 128 + signal.SIGINT)


def _caller_environment() -> dict[str, str]:
    """Return the environment as it was before Python added its locale to it."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _exec(command: list[str], variables: dict[str, str]) -> NoReturn:
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except (FileNotFoundError, ValueError):
        _fail(f"{command[0]}: command not found", NOT_FOUND)
    except OSError as error:
        _fail(f"{command[0]}: {error.strerror}", CANNOT_RUN)


def stack(arguments: list[str]) -> None:
    """Replace this process with the command in the named stack's environment, or boot a guest."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    if len(arguments) < 3 or arguments[1] != "--":
        _fail(USAGE, RIG_FAILED)
    name, _, *command = arguments
    with _setting_up():
        variables = stacks.environment(name, _caller_environment())
        if names.recipe(name).in_guest:
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda received, _: sys.exit(128 + received))
            sys.exit(guest.run_command(command, variables))
    if names.recipe(name).needs_loopback_routes:
        from .namespaces import enter_private_network  # No other stack has to wait for this import.

        enter_private_network(route_all=True)
    _exec(command, variables)


def test(arguments: list[str]) -> None:
    """Replace this process with pytest, in a virtual environment that has the dev extra."""
    with _setting_up():
        python = checkout.environment(checkout.extra_packages("dev"))
    variables = _caller_environment()
    # With it, pytest would compile every test and every package again on each run.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    if not Path.cwd().is_relative_to(CHECKOUT):
        os.chdir(CHECKOUT)
    _exec([str(python / "bin/python"), "-m", "pytest", *arguments], variables)


def demo(arguments: list[str]) -> None:
    """Run the demo, and exit with its status."""
    from .demo import run_matrix  # Imported here, since scripts/stack must start quickly.

    with _setting_up():
        status = run_matrix(arguments, stacks.environment("pip", _caller_environment()))
    sys.exit(status)
