"""The `ucxdiag try` command."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import (
    TAKES_A_COMMAND,
    TEXT_OR_JSON,
    CommandWords,
    RunTimeout,
    TextOrJson,
    check_timeout,
    wants_colour,
)
from ucxdiag.errors import UserError
from ucxdiag.names import choose, parse_vary
from ucxdiag.text import quote_value

SETTINGS = TAKES_A_COMMAND
#: Python accepts these, but would silently never match what their author meant.
_GREP_ONLY = re.compile(
    r"\[:\w+:\]|(?<!\\)\\(?:[<>]|\{[\d,]+\\\})|(?<=\w)\\\|(?=\w)|(?<=[].])(?<!\\.)\\[+?]"
)


def command(
    words: CommandWords,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Try this setting too. Repeat for more values."),
    ] = None,
    repeat: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="Runs of each, for a crash that comes and goes."),
    ] = 1,
    timeout: RunTimeout = 600,
    logs: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep each run's output in this new or empty directory."),
    ] = None,
    fail_on: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="A line of output that matches this is a failure."),
    ] = None,
    guard: Annotated[bool, typer.Option("--guard", help="Also try the guard as a cure.")] = False,
    format_name: TextOrJson = "text",
) -> int:
    """Find the smallest change of settings that cures your program.

    Runs the command as it is, then under other UCX settings. Finding and confirming a cure takes
    7 to 20 runs, so give it a short case that is safe to run again.

    Example: ucxdiag try -- mpiexec -n 2 python app.py
    """
    from ucxdiag.model.finding import EXIT_CODES, derive_status
    from ucxdiag.model.plan import list_vary_combinations
    from ucxdiag.model.trial import Trial
    from ucxdiag.process.runner import Runner, run_supervised
    from ucxdiag.render.tallies import build_trial_page, render_trial_json
    from ucxdiag.render.terminal import render_page_as_text
    from ucxdiag.trial.program import Program
    from ucxdiag.trial.try_experiment import run_try

    check_timeout(timeout)
    as_json = choose("format", format_name, TEXT_OR_JSON) == "json"
    varied = list_vary_combinations(parse_vary(vary or []))
    pattern = None if fail_on is None else _compile_fail_on(fail_on)

    async def experiment(runner: Runner) -> Trial:
        program = Program(words, runner, logs, pattern)
        return await run_try(program, varied, repeat, guard=guard)

    trial = run_supervised(experiment, timeout)
    if as_json:
        print(render_trial_json(trial))
    else:
        print(render_page_as_text(build_trial_page(trial), wants_colour()), end="")
    return EXIT_CODES[derive_status(trial.findings)]


def _compile_fail_on(text: str) -> re.Pattern[str]:
    if foreign := _GREP_ONLY.search(text):
        raise UserError(
            f"--fail-on takes Python's regular expressions, in which {foreign[0]} has another "
            r"meaning than for grep. Write \d for a digit, \s for a space, and \b for a word's edge"
        )
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise UserError(
            f"--fail-on {quote_value(text)} is no regular expression: {error}"
        ) from None
    if pattern.search(""):
        raise UserError(f"--fail-on {quote_value(text)} matches even an empty line")
    return pattern
