"""The `ucxdiag imports` command."""

import sys
from typing import Annotated

import typer

from ucxdiag.cli.options import TEXT_OR_JSON, RunTimeout, TextOrJson, check_timeout, wants_colour
from ucxdiag.names import choose


def command(
    modules: Annotated[list[str], typer.Argument(metavar="MODULE", help="Up to 12 modules.")],
    repeat: Annotated[
        int, typer.Option(min=1, metavar="N", help="Fresh interpreters for each order.")
    ] = 10,
    timeout: RunTimeout = 120,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The interpreter, if not the one that runs ucxdiag."),
    ] = None,
    format_name: TextOrJson = "text",
) -> int:
    """Find crashes that depend on Python's import order.

    Imports each module alone, and all of them in each order, in fresh interpreters. Beyond four
    modules, it tries each rotation of the list and its reverse.

    Example: ucxdiag imports torch cugraph
    """
    from ucxdiag.model.finding import EXIT_CODES, derive_status
    from ucxdiag.model.trial import ImportTrial
    from ucxdiag.process.runner import Runner, run_supervised
    from ucxdiag.render.tallies import build_imports_page, render_imports_json
    from ucxdiag.render.terminal import render_page_as_text
    from ucxdiag.trial.import_experiment import ImportExperiment, parse_modules

    check_timeout(timeout)
    as_json = choose("format", format_name, TEXT_OR_JSON) == "json"
    names = parse_modules(modules)

    async def experiment(runner: Runner) -> ImportTrial:
        return await ImportExperiment(runner, python or sys.executable, repeat).run(names)

    trial = run_supervised(experiment, timeout)
    if as_json:
        print(render_imports_json(trial))
    else:
        print(render_page_as_text(build_imports_page(trial), wants_colour()), end="")
    return EXIT_CODES[derive_status(trial.findings)]
