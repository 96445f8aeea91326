"""Run commands on stacks from a test."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from . import names, stacks
from .cache import CHECKOUT
from .namespaces import enter_private_network

STACK_SCRIPT = CHECKOUT / "scripts/stack"

#: Variables to add. A value of None removes one of the test run's own.
Variables = Mapping[str, str | Path | None]

#: When a rank fails, Open MPI 4 waits this long after each of two signals to the others. Open MPI 5
#: has no such setting.
_GRACE_SECONDS = "OMPI_MCA_odls_base_sigkill_timeout"
#: Restores that wait, for a test of signals or of clean-up.
WITH_GRACE: Variables = {_GRACE_SECONDS: None}
#: Options that leave a command on the machine's network, to be reached by another process.
ON_THIS_NETWORK = {"preexec_fn": None}


def environment_with(changes: Variables | None = None) -> dict[str, str]:
    """Return the environment for a test's command, with these changes."""
    merged = {**os.environ, _GRACE_SECONDS: "0", **(changes or {})}
    return {key: str(value) for key, value in merged.items() if value is not None}


def stop(process: subprocess.Popen[str]) -> None:
    """End a process, giving a launcher the time to take its ranks with it."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        process.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)


def finish(process: subprocess.Popen[str], timeout: float) -> subprocess.CompletedProcess[str]:
    """Wait for a process and its output; stop it if that takes too long."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as error:
        error.add_note(
            b"".join(filter(None, [error.stdout, error.stderr])).decode(errors="replace")
        )
        raise
    finally:
        stop(process)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


class Runner:
    """Starts commands on stacks, and stops on `close` any that are still running."""

    def __init__(self) -> None:
        self._started: list[subprocess.Popen[str]] = []

    def __call__(
        self,
        name: str,
        *command: str | Path,
        env: Variables | None = None,
        timeout: float = 300,
        **options: Any,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command on the named stack, and return the finished process."""
        return finish(self.popen(name, *command, env=env, **options), timeout)

    def popen(
        self, name: str, *command: str | Path, env: Variables | None = None, **options: Any
    ) -> subprocess.Popen[str]:
        """Start a command, by default with its output in pipes. Its pid is the command's own.

        The command gets a network of its own, because the search for a fix may unset the
        variable that keeps UCX on loopback. ON_THIS_NETWORK leaves it on the machine's.
        """
        defaults: dict[str, Any] = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "errors": "replace",
            "preexec_fn": partial(
                enter_private_network, route_all=names.recipe(name).needs_loopback_routes
            ),
        }
        variables = environment_with(env)
        if names.recipe(name).in_guest:
            command = (STACK_SCRIPT, name, "--", *command)
        else:
            variables = stacks.environment(name, variables)
        process = subprocess.Popen(command, env=variables, **defaults | options)
        self._started.append(process)
        return process

    def prepare(self, name: str) -> None:
        """Build a stack, so that a test does not time its build."""
        stacks.environment(name, {})

    def ucx_prefix(self, name: str) -> Path:
        """Return the prefix of the stack's UCX.

        To change it, copy it with `symlinks=True` and select the copy with UCXDIAG_RIG_UCX.
        """
        self.prepare(name)
        return stacks.ucx_prefix(name)

    def close(self) -> None:
        """Stop the commands that are still running."""
        for process in self._started:
            stop(process)
