"""Finding where, in a launcher's command line, the program itself begins."""

import os
import re
import shutil
from collections.abc import Sequence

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
