"""`ucxdiag doctor`."""

import os
from typing import Annotated

import typer

from ucxdiag.model.errors import UserError
from ucxdiag.model.names import choose
from ucxdiag.model.ranks import place_in_job

FORMATS = ("text", "json")


def command(
    format: Annotated[
        str, typer.Option(metavar="text|json", help="How to print.", autocompletion=lambda: FORMATS)
    ] = "text",
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long a library may take to load.")
    ] = 10,
) -> int:
    """Check this host's UCX, MPI, CUDA and settings, without sending anything.

    Shows the libraries that a job would really load and each UCX setting with its source. The
    first line and the exit status suit a node health check; no GPU is exit 3.
    """
    from ucxdiag.diagnosis.health import examine
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.render.doctor import doctor_json, doctor_text
    from ucxdiag.stack.inventory import take_inventory

    render = doctor_json if choose("format", format, FORMATS) == "json" else doctor_text
    if not 0 < timeout <= 3600:
        raise UserError("--timeout must be more than 0 and at most 3600 seconds")
    if place_in_job(os.environ).rank:
        return 0
    checkup = examine(take_inventory(os.environ, timeout))
    print(render(checkup))
    return EXIT_CODES[checkup.status]
