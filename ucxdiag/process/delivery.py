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
#: These name a command that Open MPI puts in front of each rank: ORTE's first, then PRRTE's.
_AGENT_VARIABLES = ("OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent")
#: A limit on core dumps does not cross ssh, so Open MPI is asked to set it on each host.
_NO_CORES = {"OMPI_MCA_opal_set_max_sys_limits": "core:0"}
#: AddressSanitizer refuses to start a program in which its own library is not the first.
_LET_ASAN_START = {"ASAN_OPTIONS": "verify_asan_link_order=0"}
#: Launchers, unlike shells, also look for the program in the working directory.
#: The last semicolon is for Open MPI 5.0.2, which drops a double quote that ends an argument.
_EXEC_THE_PROGRAM = 'command -v "$1" >/dev/null || PATH=$PATH:.; exec "$@";'
_LAUNCHER = re.compile(r"(mpiexec|mpirun|orterun|prterun|srun)([._-](?!sh$|py$)\w+)?")
#: Commands that run the rest of their arguments as a command.
_WRAPPER = re.compile(r"env|time|timeout|nice|nohup|setsid|stdbuf|numactl|taskset|salloc|nsenter")
#: With these options, the launcher does more with the program's name than run it.
_FORBIDS_A_SHELL = re.compile(r"--?(app|configfile|multi-prog|bcast|preload-binary|path)(=.*)?")
_TAKES_TWO_VALUES = re.compile(r"--?(g?env|(g|prte|pmix|ompi|gpmix)?mca)")
#: Options whose value could be the name of a program. Other values, such as numbers, cannot.
_TAKES_ONE_VALUE = re.compile(
    r"--?(x|H|hosts?|f|hostfile|machinefile|launcher(-exec)?|bootstrap(-exec)?|rmk|wdir|wd|prefix"
    r"|output(-filename)?|(bind-to|map-by|rank-by)|partition|job-name|account|qos|constraint|error"
    r"|input|comment|reservation|nodelist|exclude|(task-)?(pro|epi)log)"
)
_TAKES_ONE_VALUE_IN_SRUN = re.compile(r"-[AaCDeiJMopqw]")
_ENV_OPTIONS_WITH_VALUE = ("-u", "--unset", "-C", "--chdir")


class Launch(NamedTuple):
    """A command and its whole environment, ready to start."""

    command: list[str]
    environment: dict[str, str]


def to_launcher_only(
    command: Sequence[str], environment: Mapping[str, str], change: Variables
) -> Launch:
    """Return the command as typed, with a change that goes as far as its launcher forwards it."""
    return Launch(list(command), {**_NO_CORES, **_apply_change(environment, change)})


def _split_change(change: Variables) -> tuple[Variables, dict[str, str]]:
    """Return the values that replace a rank's own, and those that go in front of its own."""
    if not (libraries := change.get(PRELOAD)):
        return change, {}
    replaced = {name: value for name, value in change.items() if name != PRELOAD}
    return replaced, {PRELOAD: libraries, **_LET_ASAN_START}


def _apply_change(environment: Mapping[str, str], change: Variables) -> dict[str, str]:
    replaced, prefixes = _split_change(change)
    variables = apply_variables(environment, replaced)
    for name, prefix in prefixes.items():
        variables[name] = ":".join(filter(None, [prefix, variables.get(name)]))
    return variables


def to_every_rank(
    command: Sequence[str],
    environment: Mapping[str, str],
    change: Variables,
    markers: Mapping[str, str],
    *,
    allow_cores: bool = False,
) -> Launch:
    """Return the command, rewritten so that each rank starts with the change and the markers.

    The change's LD_PRELOAD goes in front of each rank's own. Core dumps are switched off unless
    `allow_cores` is set.
    """
    words, variables = list(command), _apply_change(environment, change)
    script = _write_rank_script({**markers, **change}, allow_cores)
    programs = find_rank_programs(command)
    if not programs:
        variables |= _configure_hidden_launchers(environment, change, script)
        if program := skip_env(command, 0, len(command)):
            programs = [program]
    for program in reversed(programs):
        words[program:program] = ["/bin/sh", "-c", script, "sh"]
    return Launch(words, variables)


def _write_rank_script(change: Variables, allow_cores: bool) -> str:
    steps = [] if allow_cores else ["ulimit -c 0"]
    replaced, prefixes = _split_change(change)
    steps += (
        f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
        for name, value in replaced.items()
    )
    # The rank may have inherited a prefix already, but it does no harm twice.
    steps += (
        f'export {name}={shlex.quote(prefix)}"${{{name}:+:${name}}}"'
        for name, prefix in prefixes.items()
    )
    return "; ".join([*steps, _EXEC_THE_PROGRAM])


def _configure_hidden_launchers(
    environment: Mapping[str, str], change: Variables, script: str
) -> dict[str, str]:
    """Return the variables that make a launcher inside a script deliver the change."""
    # Open MPI splits an agent at spaces, but forwards any OMPI_* variable whole.
    variables = {"OMPI_UCXDIAG_RANK": script}
    for name in _AGENT_VARIABLES:
        variables[name] = f"/bin/sh {RANK_SCRIPT} {environment.get(name, '')}".strip()
    exported = environment.get("SLURM_EXPORT_ENV", "ALL").split(",")
    replaced, prefixes = _split_change(change)
    names = [name for name, value in {**replaced, **prefixes}.items() if value is not None]
    if names and "ALL" not in map(str.upper, exported):
        # Only the names are listed, because srun would cut a value at its commas.
        kept = [item for item in exported if item.upper() != "NONE"]
        variables["SLURM_EXPORT_ENV"] = ",".join(kept + names)
    return variables


def find_rank_programs(command: Sequence[str]) -> list[int]:
    """Return the index of each program on a launcher's line, or none unless all can be found."""
    names = [os.path.basename(word) for word in command]
    launcher = next((index for index, name in enumerate(names) if _LAUNCHER.fullmatch(name)), None)
    if launcher is None or (launcher > 0 and not _WRAPPER.fullmatch(names[0])):
        return []
    is_srun = names[launcher].startswith("srun")
    # Colons separate the programs of an MPMD job.
    colons = [index for index in range(launcher, len(command)) if command[index] == ":"]
    programs = []
    for start, end in zip([launcher, *colons], [*colons, len(command)], strict=True):
        program = _find_program(command, start + 1, end, is_srun)
        if program is None:
            return []
        programs.append(skip_env(command, program, end))
    return programs


def skip_env(command: Sequence[str], start: int, end: int) -> int:
    """Return the index of the program behind any `env NAME=value`, or `start` if there is none.

    The rank's shell goes there, since `env` would otherwise override the change.
    """
    program = index = start
    while index < end and _WRAPPER.fullmatch(os.path.basename(command[program])):
        if os.path.basename(command[index]) != "env":
            index += 1
            continue
        index += 1
        while index < end and (command[index].startswith("-") or "=" in command[index]):
            if command[index].startswith(("-S", "--split-string")):
                return program
            index += 2 if command[index] in _ENV_OPTIONS_WITH_VALUE else 1
        if index < end:
            program = index
    return program


def _find_program(command: Sequence[str], index: int, end: int, is_srun: bool) -> int | None:
    """Return the index of the first word that is neither a launcher's option nor its value."""
    may_be_value = False
    while index < end:
        word = command[index]
        if not word.startswith("-"):
            if not may_be_value or shutil.which(word) or shutil.which(f"./{word}"):
                return index
        elif _FORBIDS_A_SHELL.fullmatch(word):
            return None
        values = _count_values(word, command[index + 1 : index + 2], is_srun)
        may_be_value = word.startswith("-") and word != "--" and "=" not in word and not values
        index += 1 + values
    return None


def _count_values(option: str, following: Sequence[str], is_srun: bool) -> int:
    """Return how many of the next words are known to belong to an option."""
    if _TAKES_TWO_VALUES.fullmatch(option):
        return 1 if "=" in "".join(following) else 2
    known = _TAKES_ONE_VALUE.fullmatch(option) or (
        is_srun and _TAKES_ONE_VALUE_IN_SRUN.fullmatch(option)
    )
    return 1 if known else 0
