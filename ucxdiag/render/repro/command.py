"""The command line that gives the script the environment that its cell had."""

import shlex
from collections.abc import Mapping
from pathlib import PurePath

from ucxdiag.axes import TRANSPORTS
from ucxdiag.errors import UserError
from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Variables
from ucxdiag.model.stack import Host, Mpi
from ucxdiag.model.worker_protocol import PROTO_INFO_VARIABLE
from ucxdiag.names import is_variable

SCRIPT_FILE, COMMAND_FILE = "repro.py", "run.sh"
#: Recent releases of UCX print no backtrace unless asked to.
_DIAGNOSTICS = {"UCX_HANDLE_ERRORS": "bt"}


def find_hosts(cell: Cell, report: Report) -> list[Host]:
    """Return the hosts on which the cell ran, as far as the report tells."""
    hosts = report.stack.hosts
    return [host for host in hosts if set(host.ranks) & set(cell.ranks)] or hosts[:1]


def is_launched(cell: Cell) -> bool:
    """Whether the cell's ranks are started by an MPI launcher."""
    return cell.transport not in TRANSPORTS or TRANSPORTS[cell.transport].needs_launcher


def build_command_line(cell: Cell, report: Report, force_ucx: Mapping[str, str]) -> str:
    """Return the shell command that runs the script with the cell's settings.

    `env` comes after the launcher, which would not pass every variable to another host.
    """
    variables = _collect_variables(cell, report, force_ucx)
    for name, value in variables.items():
        if not is_variable(name) or "\0" in (value or ""):
            raise UserError(f"the report has a setting that no shell can make: {name!r}")
    two_hosts = len(find_hosts(cell, report)) > 1
    start = _build_launcher_command(report.stack.mpi, two_hosts) if is_launched(cell) else []
    guard = ["ucxdiag", "guard", "--"] if _was_guarded(cell, report) else []
    lines = [
        [*start, "env"],
        *(["-u", name] for name, value in variables.items() if value is None),
        *([f"{name}={value}"] for name, value in variables.items() if value is not None),
        [*guard, "python3", SCRIPT_FILE],
    ]
    return " \\\n    ".join(map(shlex.join, lines))


def format_command_file(command: str) -> str:
    """Return the shell script that runs the command from the script's own directory."""
    return (
        "#!/bin/sh\n"
        "# Load the same MPI, UCX and Python as for the run. To try a fix, edit these settings.\n"
        f'cd -- "$(dirname -- "$0")" || exit\nexec {command}\n'
    )


def _was_guarded(cell: Cell, report: Report) -> bool:
    by_site = report.guard is not None and report.guard.outcome == "in-use"
    return by_site if cell.change.guard is None else cell.change.guard


def _collect_variables(cell: Cell, report: Report, force_ucx: Mapping[str, str]) -> Variables:
    """Return the variables to set and unset, with those of a ucx.conf that nobody else has."""
    stack = report.stack
    site = {
        setting.name: setting.value
        for setting in stack.ucx.settings
        if not setting.shipped and setting.state != "unknown"
    }
    site |= {
        judged.name: judged.value for judged in report.workarounds if judged.standing == "harmful"
    }
    for_transport = {**stack.mpi.settings, **force_ucx}
    if stack.mpi.searched and stack.mpi.path:
        for_transport["MPI4PY_LIBMPI"] = stack.mpi.path
    if not is_launched(cell):
        for_transport = (
            {} if stack.ucx.origin == "wheel" else TRANSPORTS[cell.transport].site_ucx_variables
        )
    diagnostics = {**_DIAGNOSTICS, **({PROTO_INFO_VARIABLE: "y"} if cell.has_slow_route else {})}
    # As in the cell itself, unsetting a variable does not take away what makes MPI use UCX.
    forced = force_ucx if is_launched(cell) else {}
    changed = {
        name: forced.get(name) if value is None else value
        for name, value in cell.change.variables.items()
    }
    variables: Variables = {**site, **diagnostics, **for_transport, **changed}
    for host in find_hosts(cell, report):
        for name, value in host.get_server_variables(cell.transport).items():
            if variables.get(name) is None:
                variables[name] = value
    return variables


def _build_launcher_command(mpi: Mpi, two_hosts: bool) -> list[str]:
    name = PurePath(mpi.mpiexec or "").name
    command = [name if name.startswith("mpiexec") else "mpiexec", "-n", "2"]
    if two_hosts:
        command += ["--map-by", "node"] if mpi.vendor == "Open MPI" else ["-ppn", "1"]
    return command
