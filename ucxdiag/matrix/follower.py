"""What every rank but the first does: join rank 0, and run the workers that it asks for."""

import asyncio
import os
import socket

from ucxdiag.cluster import link, rendezvous
from ucxdiag.cluster.agent import Agent
from ucxdiag.cluster.ranks import RankInfo
from ucxdiag.cluster.torchrun import join_master
from ucxdiag.errors import UserError
from ucxdiag.matrix.survey import Surveyor
from ucxdiag.model.finding import EXIT_CODES, Status
from ucxdiag.process.janitor import Janitor
from ucxdiag.process.stopping import run_until_stopped
from ucxdiag.text import print_message


async def follow(rank_info: RankInfo) -> int:
    """Serve rank 0 until it is done, and return this rank's exit status.

    Under an MPI launcher that is 0, because any other status would replace rank 0's verdict.
    """
    verdicts: list[Status] = []
    try:
        await run_until_stopped(_serve(rank_info, verdicts), launched=True)
    except Exception as error:
        # Rank 0 will report this rank as lost, but cannot know why.
        cause = error if isinstance(error, UserError) else repr(error)
        print_message(f"rank {rank_info.rank}: {cause}")
        return EXIT_CODES["unknown"] if rank_info.master or isinstance(error, _NoLeader) else 0
    if not rank_info.master:
        return 0
    # Under torchrun each pod is judged by its own exit status, so each repeats the verdict.
    status: Status = verdicts[0] if verdicts else "unknown"
    message = (
        f"rank 0's verdict is {status.upper()}" if verdicts else "rank 0 ended with no verdict"
    )
    print_message(f"rank {rank_info.rank}: {message}")
    return EXIT_CODES[status]


class _NoLeader(UserError):
    """Rank 0 cannot be reached, so no rank will give a verdict."""


async def _serve(rank_info: RankInfo, verdicts: list[Status]) -> None:
    line = await (join_master(rank_info.master) if rank_info.master else _join_job(rank_info))
    try:
        with Janitor() as janitor:
            agent = Agent(rank_info.rank, rank_info.size, line, janitor, Surveyor())
            await agent.run()
            verdicts += filter(None, [agent.final_status])
    finally:
        line.close()


async def _join_job(rank_info: RankInfo) -> link.Link:
    try:
        waiting = rendezvous.broadcast_address(None, rank_info, os.environ)
        text = await asyncio.wait_for(waiting, 2 * rendezvous.JOIN_SECONDS)
    except TimeoutError:
        raise _NoLeader("rank 0 never said where to reach it") from None
    except UserError as error:
        raise _NoLeader(error) from None
    hub_address = link.HubAddress.parse(text)
    return await link.connect(
        hub_address, same_host=hub_address.addresses[0] == socket.gethostname()
    )
