"""The `ucxdiag matrix` command."""

import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ucxdiag import axes
from ucxdiag.cli.options import (
    Verbose,
    check_timeout,
    choice_option,
    parse_file_name,
    print_launcher_note,
    wants_colour,
)
from ucxdiag.errors import UserError
from ucxdiag.names import choose, choose_all, parse_vary

if TYPE_CHECKING:
    from ucxdiag.model.report import Report


def _choice(flag: str, names: Collection[str], text: str) -> Any:
    help_text = f"{text} Choose from {', '.join(names)}."
    return choice_option(flag, names=names, metavar="NAME", help=help_text)


def _file(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="FILE", help=text, parser=parse_file_name)


def command(
    preset: Annotated[str | None, _choice("--preset", axes.PRESETS, "How much to test.")] = None,
    allocators: Annotated[
        list[str] | None,
        _choice("--allocator", axes.ALLOCATORS, "Test this allocator. Repeat for more."),
    ] = None,
    transports: Annotated[
        list[str] | None,
        _choice("--transport", axes.TRANSPORTS, "Test this transport. Repeat for more."),
    ] = None,
    orders: Annotated[
        list[str] | None,
        _choice("--order", axes.ORDERS, "Test this start-up order. Repeat for more."),
    ] = None,
    operations: Annotated[
        list[str] | None,
        _choice("--operation", axes.OPERATIONS, "Test this operation. Repeat for more."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Also try this setting. Repeat for more values."),
    ] = None,
    guard: Annotated[
        bool, typer.Option("--guard", help="Also try the guard as a fix, and time both.")
    ] = False,
    plan_path: Annotated[
        Path | None, _file("--plan", "A TOML plan. Options given here take precedence.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the tests and run none.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How long until a test counts as hung. [default: 60]"),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=256,
            metavar="N",
            help="How many tests run at once. [default: by cores and GPU memory]",
        ),
    ] = None,
    isolate: Annotated[
        bool, typer.Option("--isolate", help="Run one test at a time, each in new processes.")
    ] = False,
    json_path: Annotated[Path | None, _file("--json", "Save the report, as the run goes.")] = None,
    resume: Annotated[
        Path | None, _file("--resume", "Finish the interrupted run in this report.")
    ] = None,
    baseline: Annotated[
        Path | None, _file("--baseline", "Fail only on what is worse than in this earlier report.")
    ] = None,
    verbose: Verbose = False,
) -> int:
    """Send GPU buffers under a matrix of UCX settings, and prove a fix.

    Run it under mpiexec, srun or torchrun with two or more ranks, or by itself to test this host.
    """
    from ucxdiag.cluster.torchrun import read_rank_info_with_torchrun
    from ucxdiag.matrix.follower import follow
    from ucxdiag.matrix.leader import Leader, dismiss_other_ranks
    from ucxdiag.matrix.request import list_cells, open_checkpoint, read_request
    from ucxdiag.matrix.resume import check_plan
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.process.stopping import run_loop

    rank_info = read_rank_info_with_torchrun(os.environ)
    given = {
        "preset": None if preset is None else choose("preset", preset, axes.PRESETS),
        "allocators": choose_all("allocator", allocators, axes.ALLOCATORS),
        "transports": choose_all("transport", transports, axes.TRANSPORTS),
        "orders": choose_all("order", orders, axes.ORDERS),
        "operations": choose_all("operation", operations, axes.OPERATIONS),
        "vary": parse_vary(vary or []),
    }
    check_timeout(timeout)
    if isolate and (jobs or 1) > 1:
        raise UserError("--isolate runs one test at a time, so it does not go with --jobs")
    if rank_info.rank:
        return 0 if dry_run else run_loop(follow(rank_info))

    try:
        request = read_request(
            given,
            plan_path=plan_path,
            resume=resume,
            baseline_path=baseline,
            timeout=timeout,
            guard=guard,
            jobs=jobs,
            isolate=isolate,
        )
        if dry_run:
            list_cells(request.plan, request.layout, json_path)
            return 0
        if request.resume:
            check_plan(*request.resume, request.plan)
        request.checkpoint = open_checkpoint(json_path, resume, plan_path, baseline)
    except UserError:
        if not dry_run:
            run_loop(dismiss_other_ranks(rank_info))
        raise
    return EXIT_CODES[
        run_loop(Leader(request, rank_info).lead(partial(_print, verbose=verbose))).status
    ]


def _print(report: "Report", path: Path | None, *, verbose: bool) -> None:
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.render.terminal import render_report_as_text

    text = render_report_as_text(report, path, colour=wants_colour(), verbose=verbose)
    print(text, end="", flush=True)
    print_launcher_note(EXIT_CODES[report.status])
