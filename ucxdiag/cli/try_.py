"""The `ucxdiag try` command."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import TAKES_A_COMMAND, TEXT_OR_JSON, CommandWords, RunTimeout, TextOrJson
from ucxdiag.errors import UserError
from ucxdiag.names import choose, parse_vary
from ucxdiag.text import quote_value

SETTINGS = TAKES_A_COMMAND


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
    from ucxdiag.render.tallies import render_trial_json, render_trial_text
    from ucxdiag.trial.program import Program
    from ucxdiag.trial.try_experiment import run_try

    as_json = choose("format", format_name, TEXT_OR_JSON) == "json"
    varied = list_vary_combinations(parse_vary(vary or []))
    pattern = None if fail_on is None else _compile_fail_on(fail_on)

    async def experiment(runner: Runner) -> Trial:
        program = Program(words, runner, logs, pattern)
        return await run_try(program, varied, repeat, guard=guard)

    trial = run_supervised(experiment, timeout)
    print(render_trial_json(trial) if as_json else render_trial_text(trial))
    return EXIT_CODES[derive_status(trial.findings)]


def _compile_fail_on(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise UserError(
            f"--fail-on {quote_value(text)} is no regular expression: {error}"
        ) from None
    if pattern.search(""):
        raise UserError(f"--fail-on {quote_value(text)} matches even an empty line")
    return pattern
