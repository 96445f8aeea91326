"""Rank 0's end of the link: it runs pairs of workers, and notices ranks that go silent."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ucxdiag.cluster.agent import HEARTBEAT_SECONDS
from ucxdiag.cluster.link import Link
from ucxdiag.cluster.messages import (
    Ended,
    FinalStatus,
    ForPeer,
    Hello,
    Refusal,
    Start,
    Stop,
    Survey,
    SurveyRequest,
    UrgentEvent,
)
from ucxdiag.model.finding import Status
from ucxdiag.model.settings import Change
from ucxdiag.model.worker_protocol import Deferred, WorkerRecord, WorkOrder
from ucxdiag.text import print_message

#: Silence is counted in heartbeats and not by the clock, so a pause of rank 0 loses no rank.
_MAX_MISSED_HEARTBEATS = 10
_SECONDS_TO_LEAVE = 8


class RankLost(Exception):
    """A rank died or stalled, so its pair says nothing about any cell."""


class PairCallbacks(NamedTuple):
    """The functions that the hub calls while a pair runs."""

    #: Awaited when both workers begin their timed rounds, and end them. They go on once it returns.
    wait_for_turn: Callable[[], Awaitable[None]]
    #: Called with each cell that needs a pair of its own, once for each side that says so.
    on_deferred: Callable[[str], object] = lambda cell: None


@dataclass
class _Member:
    """A rank that has connected."""

    link: Link
    hello: Hello
    missed_heartbeats: int = 0
    pairs: set[str] = field(default_factory=set)
    gone: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class _RunningPair:
    """The hub's state for one pair of workers."""

    ranks: tuple[int, int]
    callbacks: PairCallbacks
    #: Each side's record as it ends. None stands for a rank that was lost.
    endings: asyncio.Queue[WorkerRecord | None] = field(default_factory=asyncio.Queue)
    #: Released once by each worker that is ready to be timed.
    ready: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(0))


class Hub:
    """Keeps track of all ranks' agents, and runs pairs of workers on them."""

    def __init__(self, size: int, request: SurveyRequest) -> None:
        self.size = size
        self.surveys: dict[int, Survey] = {}
        #: Why each lost rank counts as lost.
        self.lost: dict[int, str] = {}
        #: For each rank that a peer claimed to be and was turned away, a sentence about that.
        self.refusals: dict[int, str] = {}
        self._survey_request = request
        self._members: dict[int, _Member] = {}
        self._pairs: dict[str, _RunningPair] = {}
        self._pair_ids = itertools.count()
        #: Set whenever a survey arrives or a rank is lost.
        self._changed = asyncio.Event()
        self._admitting, self._closing = True, False

    def get_host_name(self, rank: int) -> str:
        """Return the name of a rank's host, or "rank N" if the rank never connected."""
        host = self._members[rank].hello.host if rank in self._members else None
        return host or f"rank {rank}"

    async def serve(self, link: Link) -> None:
        """Handle one agent's messages until its link closes, and then count its rank as lost."""
        hello = await link.receive()
        if not isinstance(hello, Hello):
            link.close()
            return
        if reason := self._find_reason_to_refuse(hello):
            self.refusals[hello.rank] = f"{hello.host} was turned away, because {reason}"
            print_message(self.refusals[hello.rank])
            link.send(Refusal(reason))
            link.finish_sending()
            while await link.receive():
                pass
            link.close()
            return
        member = self._members[hello.rank] = _Member(link, hello)
        link.send(self._survey_request)
        while message := await link.receive():
            member.missed_heartbeats = 0
            match message:
                case Survey():
                    self.surveys[hello.rank] = message
                    self._changed.set()
                case ForPeer() if pair := self._pairs.get(message.pair):
                    peer = sum(pair.ranks) - hello.rank
                    self._members[peer].link.send(message)
                case UrgentEvent(event=Deferred(cell)) if pair := self._pairs.get(message.pair):
                    pair.callbacks.on_deferred(cell)
                case UrgentEvent() if pair := self._pairs.get(message.pair):
                    pair.ready.release()
                case Ended() if pair := self._pairs.get(message.pair):
                    pair.endings.put_nowait(message.record)
        self._mark_lost(hello.rank, "its supervisor died")

    def _find_reason_to_refuse(self, hello: Hello) -> str | None:
        if hello.size != self.size:
            return f"its WORLD_SIZE is {hello.size}, and that of rank 0 is {self.size}"
        if hello.rank in self._members:
            return f"its RANK is {hello.rank}, which {self.get_host_name(hello.rank)} has already"
        return None if self._admitting else "it came after rank 0 had stopped waiting"

    async def wait_for_survey(self, rank: int) -> None:
        """Wait until a rank has sent its survey, or is lost."""
        while rank not in self.surveys and rank not in self.lost:
            self._changed.clear()
            await self._changed.wait()

    async def wait_for_all_surveys(
        self, timeout: float, why_absent: Callable[[], str] | None = None
    ) -> None:
        """Wait for every rank's survey, until none has come for `timeout` seconds.

        The ranks that are still missing then count as lost, and no more are admitted.
        """
        with suppress(TimeoutError):
            for rank in range(self.size):
                while rank not in self.surveys and rank not in self.lost:
                    self._changed.clear()
                    await asyncio.wait_for(self._changed.wait(), timeout)
        self._admitting = False
        for rank in set(range(self.size)) - set(self.surveys):
            self._mark_lost(rank, why_absent() if why_absent else "it never reached rank 0")

    async def monitor_heartbeats(self) -> None:
        """Count each rank that stops sending heartbeats as lost, until cancelled."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            for rank, member in self._members.items():
                member.missed_heartbeats += 1
                if member.missed_heartbeats > _MAX_MISSED_HEARTBEATS:
                    seconds = _MAX_MISSED_HEARTBEATS * HEARTBEAT_SECONDS
                    self._mark_lost(rank, f"it was silent for {seconds} s")

    def _mark_lost(self, rank: int, reason: str) -> None:
        if not self._closing:
            self.lost.setdefault(rank, reason)
        if member := self._members.get(rank):
            member.link.close()
            member.gone.set()
            while member.pairs:
                self._pairs[member.pairs.pop()].endings.put_nowait(None)
        self._changed.set()

    async def run(
        self,
        ranks: tuple[int, int],
        orders: tuple[WorkOrder, WorkOrder],
        change: Change,
        timeout: float,
        callbacks: PairCallbacks,
    ) -> list[WorkerRecord]:
        """Run one pair of workers, and return their records in the order in which they ended.

        If one worker fails, the other is stopped. Raises RankLost if either rank is lost.
        """
        if any(rank in self.lost for rank in ranks):
            raise RankLost
        pair_id, pair = str(next(self._pair_ids)), _RunningPair(ranks, callbacks)
        members = [self._members[rank] for rank in ranks]
        first, second = (member.hello for member in members)
        self._pairs[pair_id] = pair
        for member, order in zip(members, orders, strict=True):
            member.pairs.add(pair_id)
            member.link.send(
                Start(
                    pair=pair_id,
                    order=order,
                    change=change,
                    timeout=timeout,
                    hosts=(first.host, second.host),
                    handoff_sockets=(first.handoff_socket, second.handoff_socket),
                )
            )

        async def wake_for_timing() -> None:
            while True:
                for _ in members:
                    await pair.ready.acquire()
                await callbacks.wait_for_turn()
                for member in members:
                    member.link.send(ForPeer(pair_id, data=b""))

        waking = asyncio.create_task(wake_for_timing())
        records: list[WorkerRecord] = []
        try:
            while len(records) < 2:
                record = await pair.endings.get()
                if record is None:
                    raise RankLost
                records.append(record)
                if not record.ended_cleanly:
                    self._stop(pair_id, members)
        finally:
            waking.cancel()
            self._stop(pair_id, members)
            for member in members:
                member.pairs.discard(pair_id)
            del self._pairs[pair_id]
        return records

    @staticmethod
    def _stop(pair_id: str, members: list[_Member]) -> None:
        for member in members:
            member.link.send(Stop(pair_id))

    def broadcast_status(self, status: Status) -> None:
        """Tell every rank the status of the whole run."""
        for member in self._members.values():
            member.link.send(FinalStatus(status))

    async def shut_down(self, keep: set[int]) -> None:
        """Tell all agents to finish, and wait for all but the ranks in `keep` to clean up.

        Rank 0 must not exit sooner, since a launcher kills the other ranks once it has failed.
        """
        self._admitting, self._closing = False, True
        for member in self._members.values():
            member.link.finish_sending()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_LEAVE):
                for rank in self._members.keys() - keep:
                    await self._members[rank].gone.wait()
