"""`ucxdiag doctor`"""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from ucxdiag.cli.options import TEXT_OR_JSON, TextOrJson
from ucxdiag.cluster.ranks import Place, place_in_job
from ucxdiag.model.errors import UserError
from ucxdiag.names import choose

if TYPE_CHECKING:
    from ucxdiag.model.finding import Finding
    from ucxdiag.model.stack import Host


def command(
    format_name: TextOrJson = "text",
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a library may take to load.")
    ] = 10,
) -> int:
    """Check this host's UCX, MPI, CUDA and settings, without sending anything.

    Shows the libraries that a job would really load, and each UCX setting with its source. The
    first line and the exit status suit a node health check; no GPU is exit 3. Under mpiexec or
    srun it checks every host, and rank 0 prints one report.
    """
    from ucxdiag.doctor import checkup_of, worst_first
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.process.stopping import run_loop
    from ucxdiag.render.checkup import doctor_json, doctor_text

    render = doctor_json if choose("format", format_name, TEXT_OR_JSON) == "json" else doctor_text
    if not 0 < timeout <= 3600:
        raise UserError("--timeout must be more than 0 and at most 3600 seconds")
    place = place_in_job(os.environ)
    if place.rank and place.one_host:
        return 0
    results, unheard = run_loop(_check_hosts(place, timeout))
    # Open MPI would answer a failing rank by killing rank 0 before it has spoken.
    if place.rank:
        return 0
    checkups = worst_first((checkup_of(*result) for result in results), unheard)
    print(render(checkups))
    return EXIT_CODES[checkups[0].status]


async def _check_hosts(
    place: Place, timeout: float
) -> tuple[list[tuple["Host", list["Finding"]]], int]:
    """Each rank's host with its findings, and how many ranks did not report."""
    from ucxdiag.doctor import check_host
    from ucxdiag.inventory.host import take_inventory

    inventory = await take_inventory(os.environ, timeout)
    own = inventory.host, check_host(inventory)
    if place.size <= 1 or place.one_host:
        return [own], 0
    from ucxdiag.cluster.gather import gather

    inventory.host.ranks = [place.rank]
    # A rank whose MPI hangs goes on to try UCX alone, so it may need the time twice over.
    results = await gather(*own, place, os.environ, patience=3 * timeout)
    return results, place.size - len(results)
