"""Bringing one survey from each rank to rank 0, so that only rank 0 has to print."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from ucxdiag.cluster.link import HubAddress, Link, connect
from ucxdiag.cluster.listener import listen
from ucxdiag.cluster.messages import Survey
from ucxdiag.cluster.ranks import RankInfo
from ucxdiag.cluster.rendezvous import broadcast_address
from ucxdiag.errors import UserError
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Host
from ucxdiag.process.children import wait_for_any


async def gather(
    host: Host,
    findings: list[Finding],
    rank_info: RankInfo,
    environment: Mapping[str, str],
    wait_seconds: float,
) -> list[tuple[Host, list[Finding]]]:
    """Collect every rank's host and findings on rank 0, as MPI_Gather would.

    Rank 0 gets those that came within `wait_seconds` seconds, its own first. The others get none.
    """
    own = Survey(host=host, findings=findings)
    if rank_info.rank == 0:
        surveys = await _collect(own, rank_info, environment, wait_seconds)
        return [(survey.host, survey.findings) for survey in surveys]
    # Rank 0 reports the ranks that it has not heard from.
    with suppress(OSError, UserError):
        await asyncio.wait_for(_send_to_rank_0(own, rank_info, environment), wait_seconds)
    return []


async def _collect(
    own: Survey, rank_info: RankInfo, environment: Mapping[str, str], wait_seconds: float
) -> list[Survey]:
    surveys, complete = [own], asyncio.Event()

    async def serve(link: Link) -> None:
        if isinstance(survey := await link.receive(), Survey):
            surveys.append(survey)
        link.close()
        if len(surveys) == rank_info.size:
            complete.set()

    server, hub_address = await listen(serve, rank_info)
    broadcasting = asyncio.create_task(broadcast_address(str(hub_address), rank_info, environment))
    await wait_for_any(complete, seconds=wait_seconds)
    server.close()
    broadcasting.cancel()
    await asyncio.gather(broadcasting, return_exceptions=True)
    return surveys


async def _send_to_rank_0(
    survey: Survey, rank_info: RankInfo, environment: Mapping[str, str]
) -> None:
    hub_address = HubAddress.parse(await broadcast_address(None, rank_info, environment))
    link = await connect(hub_address, same_host=rank_info.one_host)
    link.send(survey)
    # Rank 0 closes the link once it has the survey.
    await link.receive()
    link.close()
