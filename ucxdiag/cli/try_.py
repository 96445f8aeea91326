"""`ucxdiag try`"""

from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import TEXT_OR_JSON, RunTimeout, TextOrJson
from ucxdiag.names import choose, parse_vary

#: Options after the command's first word are the command's, even without `--`.
SETTINGS = {"context_settings": {"allow_interspersed_args": False}}


def command(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="COMMAND", help="Your program, usually with its launcher. Put -- before it."
        ),
    ],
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
    format_name: TextOrJson = "text",
) -> int:
    """Find the smallest change of settings that cures your program.

    Runs the command as it is, then under other UCX settings. Finding and confirming a cure takes
    about 20 runs, so give it a short case that is safe to run again.

    Example: ucxdiag try -- mpiexec -n 2 python app.py
    """
    from ucxdiag.model.finding import EXIT_CODES, status_of
    from ucxdiag.model.plan import vary_changes
    from ucxdiag.model.trial import Trial
    from ucxdiag.process.stopping import run_loop
    from ucxdiag.render.tallies import trial_json, trial_text
    from ucxdiag.trial.program import Program
    from ucxdiag.trial.runner import Runner, supervised
    from ucxdiag.trial.try_experiment import SettingsExperiment

    render = trial_json if choose("format", format_name, TEXT_OR_JSON) == "json" else trial_text
    varied = vary_changes(parse_vary(vary or []))

    async def experiment(runner: Runner) -> Trial:
        return await SettingsExperiment(Program(words, runner, logs), varied, repeat).run()

    trial = run_loop(supervised(experiment, timeout))
    print(render(trial))
    return EXIT_CODES[status_of(trial.findings)]
