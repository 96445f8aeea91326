"""Getting a change of settings to every rank, on every host.

Launchers forward different parts of the environment, none forwards an unset, and the user's own
`-x`, `-genv` or `--export` would win. So the change is made last, by a shell that then becomes the
rank. Where the launcher is hidden in a script, Open MPI is told to put that shell in by itself;
Hydra and srun forward the environment.
"""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ucxdiag.model.settings import Variables, apply_variables

PRELOAD = "LD_PRELOAD"
RANK_SCRIPT = Path(__file__).with_name("rank.sh")
#: The command that Open MPI 4, and 5, puts in front of each rank.
_AGENTS = ("OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent")
#: Core limits do not cross ssh.
_NO_CORES = {"OMPI_MCA_opal_set_max_sys_limits": "core:0"}
#: Launchers, unlike shells, also look for the program in the working directory.
_BECOME_THE_RANK = 'command -v "$1" >/dev/null || PATH=$PATH:.; exec "$@"'
_LAUNCHER = re.compile(r"(mpiexec|mpirun|orterun|prterun|srun)([._-](?!sh$|py$)\w+)?")
#: Commands that run the rest of their arguments as a command.
_PREFIXES = re.compile(r"env|time|timeout|nice|nohup|setsid|stdbuf|numactl|taskset|salloc|nsenter")
#: With these the launcher does more with the program's name than run it.
_OPAQUE = re.compile(r"--?(app|configfile|multi-prog|bcast|preload-binary|path)(=.*)?")
_TWO_VALUES = re.compile(r"--?(g?env|(g|prte|pmix|ompi|gpmix)?mca)")
#: Options whose value could be mistaken for a program. Any other kind of value names none.
_ONE_VALUE = re.compile(
    r"--?(x|H|hosts?|f|hostfile|machinefile|launcher(-exec)?|bootstrap(-exec)?|rmk|wdir|wd|prefix"
    r"|output(-filename)?|(bind-to|map-by|rank-by)|partition|job-name|account|qos|constraint|error"
    r"|input|comment|reservation|nodelist|exclude|(task-)?(pro|epi)log)"
)
_ONE_VALUE_IN_SRUN = re.compile(r"-[AaCDeiJMopqw]")
_ENV_OPTIONS_WITH_VALUE = ("-u", "--unset", "-C", "--chdir")


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]


def as_typed(command: Sequence[str], environment: Mapping[str, str], change: Variables) -> Launch:
    """The change goes only as far as the launcher takes its environment."""
    return Launch(list(command), {**_NO_CORES, **_changed(environment, change)})


def _changed(environment: Mapping[str, str], change: Variables) -> dict[str, str]:
    variables = apply_variables(environment, change)
    if change.get(PRELOAD) and environment.get(PRELOAD):
        variables[PRELOAD] += f":{environment[PRELOAD]}"
    return variables


def to_every_rank(
    command: Sequence[str],
    environment: Mapping[str, str],
    change: Variables,
    markers: Mapping[str, str],
    *,
    cores: bool = False,
) -> Launch:
    """A change's LD_PRELOAD goes in front of each rank's own. `cores` leaves core dumps alone."""
    words, variables = list(command), _changed(environment, change)
    script = _rank_script({**markers, **change}, cores)
    programs = rank_programs(command)
    if not programs:
        variables |= _for_hidden_launchers(environment, change, script)
        if program := after_env(command, 0, len(command)):
            programs = [program]
    for program in reversed(programs):
        words[program:program] = ["/bin/sh", "-c", script, "sh"]
    return Launch(words, variables)


def _rank_script(change: Variables, cores: bool) -> str:
    steps = [_shell_step(name, value) for name, value in change.items()]
    return "; ".join([*([] if cores else ["ulimit -c 0"]), *steps, _BECOME_THE_RANK])


def _shell_step(name: str, value: str | None) -> str:
    if value is None:
        return f"unset {name}"
    # The loader takes a library that is named twice only once.
    rest = f'"${{{PRELOAD}:+:${PRELOAD}}}"' if name == PRELOAD else ""
    return f"export {name}={shlex.quote(value)}{rest}"


def _for_hidden_launchers(
    environment: Mapping[str, str], change: Variables, script: str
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


def rank_programs(command: Sequence[str]) -> list[int]:
    """The index of each program that a launcher starts; empty unless all can be told."""
    names = [os.path.basename(word) for word in command]
    launcher = next((at for at, name in enumerate(names) if _LAUNCHER.fullmatch(name)), None)
    if launcher is None or (launcher and not _PREFIXES.fullmatch(names[0])):
        return []
    srun = names[launcher].startswith("srun")
    colons = [at for at in range(launcher, len(command)) if command[at] == ":"]
    programs = []
    for start, end in zip([launcher, *colons], [*colons, len(command)], strict=True):
        program = _first_program(command, start + 1, end, srun)
        if program is None:
            return []
        programs.append(after_env(command, program, end))
    return programs


def after_env(command: Sequence[str], start: int, end: int) -> int:
    """The index of the program behind any `env NAME=value`, whose values would beat ours."""
    program = at = start
    while at < end and _PREFIXES.fullmatch(os.path.basename(command[program])):
        if os.path.basename(command[at]) != "env":
            at += 1
            continue
        at += 1
        while at < end and (command[at].startswith("-") or "=" in command[at]):
            if command[at].startswith(("-S", "--split-string")):
                return program
            at += 2 if command[at] in _ENV_OPTIONS_WITH_VALUE else 1
        if at < end:
            program = at
    return program


def _first_program(command: Sequence[str], at: int, end: int, srun: bool) -> int | None:
    may_be_value = False
    while at < end:
        word = command[at]
        if not word.startswith("-"):
            if not may_be_value or shutil.which(word) or shutil.which(f"./{word}"):
                return at
        elif _OPAQUE.fullmatch(word):
            return None
        values = _values(word, command[at + 1 : at + 2], srun)
        may_be_value = word.startswith("-") and word != "--" and "=" not in word and not values
        at += 1 + values
    return None


def _values(option: str, following: Sequence[str], srun: bool) -> int:
    """How many of the next words are known to belong to an option."""
    if _TWO_VALUES.fullmatch(option):
        return 1 if "=" in "".join(following) else 2
    known = _ONE_VALUE.fullmatch(option) or (srun and _ONE_VALUE_IN_SRUN.fullmatch(option))
    return 1 if known else 0
