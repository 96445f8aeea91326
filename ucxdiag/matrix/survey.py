"""What each rank finds out about its host before any cell runs."""

import asyncio
import os
from collections.abc import Mapping

from msgspec.structs import replace

from ucxdiag.diagnosis.configuration import check_settings
from ucxdiag.launch.messages import Survey, Welcome
from ucxdiag.stack.inventory import take_inventory

#: These describe one host's installation or hardware.
_OF_ONE_HOST = ("UCX_MODULE_DIR", "UCX_NET_DEVICES")


def unforwarded_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Open MPI passes no UCX_* variable to other hosts. Under other launchers, one that is
    missing there is missing on purpose.
    """
    if "OMPI_COMM_WORLD_RANK" not in environment:
        return {}
    return {
        name: os.fsencode(value).decode(errors="replace")
        for name, value in environment.items()
        if name.startswith("UCX_") and name.isascii() and name not in _OF_ONE_HOST
    }


class Surveyor:
    """Ranks that live in one process share one look."""

    def __init__(self) -> None:
        self._look: asyncio.Future[Survey] | None = None

    async def __call__(self, environment: dict[str, str], welcome: Welcome) -> Survey:
        if self._look is None:
            self._look = asyncio.ensure_future(
                asyncio.to_thread(_survey, environment, welcome.wanted)
            )
        return replace(await self._look)


def _survey(environment: dict[str, str], wanted: list[str]) -> Survey:
    inventory = take_inventory(environment)
    known = inventory.ucx_defaults
    return Survey(
        host=inventory.host,
        lacking=[name for name in wanted if known and name not in known],
        findings=check_settings(inventory),
    )
