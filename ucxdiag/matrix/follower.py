"""The life of every rank but the first: join rank 0, and serve it until it hangs up."""

import asyncio
import os
import socket
import sys

from ucxdiag.launch import link, rendezvous
from ucxdiag.launch.agent import Agent
from ucxdiag.launch.children import reap
from ucxdiag.launch.janitor import Janitor
from ucxdiag.launch.stopping import until_stopped
from ucxdiag.matrix.survey import Surveyor
from ucxdiag.model.errors import UserError
from ucxdiag.model.ranks import Place


async def follow(place: Place) -> None:
    try:
        await until_stopped(_serve(place), launched=True)
    except Exception as error:
        # Rank 0 will report this rank as lost, but cannot know why.
        cause = error if isinstance(error, UserError) else repr(error)
        print(f"ucxdiag: rank {place.rank}: {cause}", file=sys.stderr)


async def _serve(place: Place) -> None:
    try:
        waiting = rendezvous.spread(None, place, os.environ)
        text = await asyncio.wait_for(waiting, 2 * rendezvous.PATIENCE_SECONDS)
    except TimeoutError:
        raise UserError("rank 0 never said where to reach it") from None
    invitation = link.Invitation.parse(text)
    line = await link.connect(invitation, same_host=invitation.addresses[0] == socket.gethostname())
    try:
        with Janitor() as janitor:
            await Agent(place.rank, line, janitor, Surveyor()).run()
    finally:
        reap()
        line.close()
