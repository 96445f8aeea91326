"""`ucxdiag matrix`"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ucxdiag.model import axes
from ucxdiag.model.errors import UserError
from ucxdiag.model.names import choose
from ucxdiag.model.ranks import place_in_job

if TYPE_CHECKING:
    from ucxdiag.model.plan import Plan
    from ucxdiag.model.report import Report
    from ucxdiag.plan.layout import Layout


def _choice(flag: str, names: Sequence[str], text: str) -> Any:
    def complete(incomplete: str) -> list[str]:
        return [name for name in names if name.startswith(incomplete)]

    return typer.Option(
        flag, metavar="NAME", help=f"{text}: {', '.join(names)}.", autocompletion=complete
    )


def _file(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="FILE", help=text, readable=False)


def command(
    preset: Annotated[str | None, _choice("--preset", axes.PRESETS, "How much to run")] = None,
    allocators: Annotated[
        list[str] | None, _choice("--allocator", axes.ALLOCATORS, "Repeat for several of")
    ] = None,
    transports: Annotated[
        list[str] | None, _choice("--transport", axes.TRANSPORTS, "Repeat for several of")
    ] = None,
    orders: Annotated[
        list[str] | None, _choice("--order", axes.ORDERS, "Repeat for several of")
    ] = None,
    operations: Annotated[
        list[str] | None, _choice("--operation", axes.OPERATIONS, "Repeat for several of")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Also try this setting. Repeat for more values."),
    ] = None,
    plan_path: Annotated[
        Path | None, _file("--plan", "A TOML plan. Options given here take precedence.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells and run none.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="When a cell has hung. [default: 60]")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, max=256, metavar="N", help="Pairs at once. [default: by cores and GPU memory]"
        ),
    ] = None,
    isolate: Annotated[
        bool, typer.Option("--isolate", help="Fresh processes for every cell, one cell at a time.")
    ] = False,
    json_path: Annotated[Path | None, _file("--json", "Save the report, as the run goes.")] = None,
    resume: Annotated[
        Path | None, _file("--resume", "Finish the run that this report is of.")
    ] = None,
) -> int:
    """Send GPU buffers under a matrix of UCX settings, and prove a fix.

    Run it under mpiexec or srun with two or more ranks, or by itself to test this host.
    """
    import asyncio

    from ucxdiag.files.plans import read_plan
    from ucxdiag.files.reports import read_report
    from ucxdiag.matrix.checkpoint import Checkpoint
    from ucxdiag.matrix.follower import follow
    from ucxdiag.matrix.leader import Leader, Request, send_home
    from ucxdiag.matrix.resume import check_plan
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.model.plan import Plan
    from ucxdiag.plan.layout import lay_out
    from ucxdiag.plan.settings import parse_vary

    place = place_in_job(os.environ)
    given = {
        "preset": None if preset is None else choose("preset", preset, axes.PRESETS),
        "allocators": _names("allocator", allocators, axes.ALLOCATORS),
        "transports": _names("transport", transports, axes.TRANSPORTS),
        "orders": _names("order", orders, axes.ORDERS),
        "operations": _names("operation", operations, axes.OPERATIONS),
        "vary": parse_vary(vary or []),
    }
    if timeout is not None and not 0 < timeout < 1e9:
        raise UserError(f"--timeout takes a positive number of seconds, not {timeout:g}")
    if isolate and (jobs or 1) > 1:
        raise UserError("--isolate runs one cell at a time, so it does not go with --jobs")
    if place.rank:
        if not dry_run:
            asyncio.run(follow(place))
        return 0

    try:
        earlier = read_report(resume) if resume else None
        plan = read_plan(plan_path) if plan_path else Plan()
        if earlier and not plan_path and not any(given.values()):
            plan = earlier.plan
        plan = plan.overridden({**given, "timeout": timeout})
        layout = lay_out(plan)
        if dry_run:
            return _dry_run(plan, layout, json_path)
        request = Request(plan, layout, jobs, isolate)
        if resume and earlier:
            check_plan(resume, earlier, plan)
            request.resume = resume, earlier
        if target := json_path or resume:
            if plan_path and _same_file(target, plan_path):
                raise UserError(f"--json would overwrite the plan {plan_path}")
            request.checkpoint = Checkpoint(
                target, resumed=bool(resume and _same_file(target, resume))
            )
    except UserError:
        if not dry_run:
            asyncio.run(send_home(place))
        raise
    return EXIT_CODES[asyncio.run(Leader(request, place).lead(_print)).status]


def _names(kind: str, typed: list[str] | None, valid: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(choose(kind, name, valid) for name in typed or []))


def _same_file(one: Path, other: Path) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _print(report: "Report") -> None:
    from ucxdiag.matrix.progress import reaches_terminal
    from ucxdiag.render.terminal import report_text

    colour = reaches_terminal(1) and not os.environ.get("NO_COLOR")
    print(report_text(report, colour=colour), end="", flush=True)


def _dry_run(plan: "Plan", layout: "Layout", json_path: Path | None) -> int:
    from ucxdiag.files.atomic import write_atomic
    from ucxdiag.files.reports import encode_report
    from ucxdiag.matrix.dry_run import dry_report

    report = dry_report(plan, layout)
    print("\n".join(cell.id for cell in report.cells))
    notes = [report.summary, *report.not_tested]
    if json_path and json_path.is_file() and json_path.stat().st_size:
        notes.append(f"{json_path} is left as it is.")
    elif json_path:
        write_atomic(json_path, encode_report(report))
    print(*notes, sep="\n", file=sys.stderr)
    return 0
