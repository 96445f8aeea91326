"""Getting a change of settings to every rank, on every host.

Launchers forward different parts of the environment, none forwards an unset, and the user's own
`-x`, `-genv` or `--export` would win. So the change is made last, by a shell that then becomes the
rank. Where the launcher is hidden in a script, Open MPI is told to put that shell in by itself;
Hydra and srun forward the environment.
"""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ucxdiag.model.settings import Change, applied
from ucxdiag.trial.settings.commandline import after_env, rank_programs

RANK_SCRIPT = Path(__file__).with_name("rank.sh")
#: The command that Open MPI 4, and 5, puts in front of each rank.
_AGENTS = ("OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent")
#: Core limits do not cross ssh.
_NO_CORES = {"OMPI_MCA_opal_set_max_sys_limits": "core:0"}
#: Launchers, unlike shells, also look for the program in the working directory.
_BECOME_THE_RANK = 'command -v "$1" >/dev/null || PATH=$PATH:.; exec "$@"'


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]


def as_typed(command: Sequence[str], environment: Mapping[str, str]) -> Launch:
    return Launch(list(command), {**_NO_CORES, **environment})


def to_every_rank(
    command: Sequence[str],
    environment: Mapping[str, str],
    change: Change,
    markers: Mapping[str, str],
) -> Launch:
    words, variables = list(command), applied(environment, change)
    script = _rank_script({**markers, **change})
    programs = rank_programs(command)
    if not programs:
        variables |= _for_hidden_launchers(environment, change, script)
        if program := after_env(command, 0, len(command)):
            programs = [program]
    for program in reversed(programs):
        words[program:program] = ["/bin/sh", "-c", script, "sh"]
    return Launch(words, variables)


def _rank_script(change: Change) -> str:
    steps = (
        f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
        for name, value in change.items()
    )
    return "; ".join(["ulimit -c 0", *steps, _BECOME_THE_RANK])


def _for_hidden_launchers(
    environment: Mapping[str, str], change: Change, script: str
) -> dict[str, str]:
    # Open MPI splits an agent at spaces, but forwards any OMPI_* variable whole.
    variables = {"OMPI_UCXDIAG_RANK": script}
    for name in _AGENTS:
        variables[name] = f"/bin/sh {RANK_SCRIPT} {environment.get(name, '')}".strip()
    exported = environment.get("SLURM_EXPORT_ENV", "ALL").split(",")
    names = [name for name, value in change.items() if value is not None]
    if names and "ALL" not in map(str.upper, exported):
        # Names only: srun would cut a value at its commas.
        kept = [item for item in exported if item.upper() != "NONE"]
        variables["SLURM_EXPORT_ENV"] = ",".join(kept + names)
    return variables
