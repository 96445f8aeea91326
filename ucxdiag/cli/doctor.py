"""The command `ucxdiag doctor`."""

import os
from typing import Annotated

import typer

from ucxdiag.cli.options import TEXT_OR_JSON, TextOrJson, print_launcher_note
from ucxdiag.cluster.ranks import RankInfo, read_rank_info
from ucxdiag.errors import UserError
from ucxdiag.names import choose


def command(
    format_name: TextOrJson = "text",
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a library may take to load or start.")
    ] = 10,
) -> int:
    """Check this host's UCX, MPI, CUDA and settings, without using the GPU.

    Shows the libraries that a job would really load, and each UCX setting with its source. Starts
    UCX and MPI, and names the setting that is to blame if they do not start. The
    first line and the exit status suit a node health check; no GPU is exit 3. Under mpiexec or
    srun it checks every host, and rank 0 prints one report.
    """
    from ucxdiag.process.stopping import run_loop

    as_json = choose("format", format_name, TEXT_OR_JSON) == "json"
    if not 0 < timeout <= 3600:
        raise UserError("--timeout must be more than 0 and at most 3600 seconds")
    rank_info = read_rank_info(os.environ)
    if rank_info.rank and rank_info.one_host:
        return 0
    return run_loop(_check_and_report(rank_info, timeout, as_json=as_json))


async def _check_and_report(rank_info: RankInfo, timeout: float, *, as_json: bool) -> int:
    """Check this host, print the report on rank 0, and return the exit status."""
    import asyncio

    from ucxdiag.inventory.host import find_ucx_in_wheels, take_inventory

    probing = asyncio.create_task(take_inventory(os.environ, timeout))
    copies = asyncio.create_task(find_ucx_in_wheels(os.environ, timeout))
    # Let the probes start, so that the rest is imported while they run.
    await asyncio.sleep(0.001)
    from ucxdiag.doctor import check_host, compare_hosts, merge_ranks
    from ucxdiag.doctor.start_up import try_start_up
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.render.checkup import render_checkups_as_json, render_checkups_as_text

    inventory = await probing
    if inventory.host.cuda.gpus:
        inventory.start_up = await try_start_up(inventory.host, os.environ, timeout)
    inventory.host.python_ucx = await copies
    findings = check_host(inventory)
    results = [(inventory.host, findings)]
    missing_ranks = 0
    if rank_info.size > 1 and not rank_info.one_host:
        from ucxdiag.cluster.gather import gather

        inventory.host.ranks = [rank_info.rank]
        # A rank may need the time to load each library, to start them, and to look for a cure.
        results = await gather(
            inventory.host, findings, rank_info, os.environ, wait_seconds=3 * timeout
        )
        missing_ranks = rank_info.size - len(results)
    # If another rank exited with a failure, Open MPI would kill rank 0 before it has printed.
    if rank_info.rank:
        return 0
    checkups = merge_ranks(compare_hosts(results), missing_ranks)
    status = EXIT_CODES[checkups[0].status]
    if as_json:
        print(render_checkups_as_json(checkups))
    else:
        print(render_checkups_as_text(checkups))
        print_launcher_note(status)
    return status
