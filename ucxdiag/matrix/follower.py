"""What every rank does: survey its host. And all but the first: join rank 0 and serve it."""

import asyncio
import os
import socket
import sys
from collections.abc import Mapping

from msgspec.structs import replace

from ucxdiag.cluster import link, rendezvous
from ucxdiag.cluster.agent import Agent
from ucxdiag.cluster.messages import Survey, Welcome
from ucxdiag.cluster.preload import guard_here
from ucxdiag.cluster.ranks import Place
from ucxdiag.cluster.torchrun import join_master
from ucxdiag.errors import UserError
from ucxdiag.findings.configuration import check_settings, module_is_absent
from ucxdiag.findings.gpus import check_gpus
from ucxdiag.findings.libraries import check_libraries
from ucxdiag.inventory.host import take_inventory
from ucxdiag.inventory.installations import mpi_is_about
from ucxdiag.model.finding import EXIT_CODES, Status
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.stopping import until_stopped

#: These describe one host's installation or hardware.
_OF_ONE_HOST = ("UCX_MODULE_DIR", "UCX_NET_DEVICES")


async def follow(place: Place) -> int:
    """The exit status. Rank 0's is the verdict, which a launcher would replace with any other."""
    heard: list[Status] = []
    try:
        await until_stopped(_serve(place, heard), launched=True)
    except Exception as error:
        # Rank 0 will report this rank as lost, but cannot know why.
        cause = error if isinstance(error, UserError) else repr(error)
        print(f"ucxdiag: rank {place.rank}: {cause}", file=sys.stderr)
        return EXIT_CODES["unknown"] if place.master or isinstance(error, _NoLeader) else 0
    if not place.master:
        return 0
    # Each pod goes by its own exit status.
    status: Status = heard[0] if heard else "unknown"
    words = f"rank 0's verdict is {status.upper()}" if heard else "rank 0 ended with no verdict"
    print(f"ucxdiag: rank {place.rank}: {words}", file=sys.stderr)
    return EXIT_CODES[status]


class _NoLeader(UserError):
    """There will be no verdict."""


async def _serve(place: Place, heard: list[Status]) -> None:
    line = await (join_master(place.master) if place.master else _join_job(place))
    try:
        with Janitor() as janitor:
            agent = Agent(place.rank, line, janitor, Surveyor())
            await agent.run()
            heard += filter(None, [agent.verdict])
    finally:
        line.close()


async def _join_job(place: Place) -> link.Link:
    try:
        waiting = rendezvous.spread(None, place, os.environ)
        text = await asyncio.wait_for(waiting, 2 * rendezvous.PATIENCE_SECONDS)
    except TimeoutError:
        raise _NoLeader("rank 0 never said where to reach it") from None
    except UserError as error:
        raise _NoLeader(error) from None
    invitation = link.Invitation.parse(text)
    return await link.connect(invitation, same_host=invitation.addresses[0] == socket.gethostname())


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
            self._look = asyncio.create_task(_survey(environment, welcome))
        return replace(await self._look)


async def _survey(environment: dict[str, str], welcome: Welcome) -> Survey:
    inventory = await take_inventory(environment, for_nixl=welcome.only_nixl)
    known, wanted = inventory.ucx_defaults, welcome.wanted
    named = [*wanted, *(setting.name for setting in inventory.host.ucx.settings)]
    return Survey(
        host=inventory.host,
        no_mpi=not (inventory.host.mpi.path or mpi_is_about()),
        lacking=[name for name in wanted if known and name not in known],
        absent_modules=[name for name in named if known and module_is_absent(name, known)],
        findings=[*check_settings(inventory), *check_libraries(inventory), *check_gpus(inventory)],
        guard=guard_here(environment),
    )
