"""Rank 0's end of the link: it starts jobs on pairs of ranks, and notices ranks that go silent."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ucxdiag.cluster.agent import BEAT_SECONDS
from ucxdiag.cluster.link import Link
from ucxdiag.cluster.messages import (
    Ended,
    ForPeer,
    Hello,
    Notice,
    Start,
    Stop,
    Survey,
    Verdict,
    Welcome,
)
from ucxdiag.model.finding import Status
from ucxdiag.model.settings import Change
from ucxdiag.model.worker_protocol import Deferred, Record, WorkOrder

#: Counted in beats, so that a pause of rank 0 itself loses nobody.
_MISSED_BEATS = 10
_SECONDS_TO_LEAVE = 8


class RankLost(Exception):
    """A rank died or stalled, so its job says nothing about any cell."""


class Hooks(NamedTuple):
    """What the caller does while a pair runs."""

    #: Workers that are ready to be timed go on once this has returned.
    take_turn: Callable[[], Awaitable[None]]
    #: Is told, by either side or both, of each cell that needs a pair of its own.
    put_off: Callable[[str], object] = lambda cell: None


@dataclass
class _Member:
    link: Link
    hello: Hello
    missed_beats: int = 0
    jobs: set[str] = field(default_factory=set)
    gone: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class _Job:
    ranks: tuple[int, int]
    hooks: Hooks
    #: None stands for a rank that was lost.
    endings: asyncio.Queue[Record | None] = field(default_factory=asyncio.Queue)
    waiting: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(0))


class Hub:
    def __init__(self, size: int, welcome: Welcome) -> None:
        self.size = size
        self.surveys: dict[int, Survey] = {}
        #: Why each lost rank counts as lost.
        self.lost: dict[int, str] = {}
        self._welcome = welcome
        self._members: dict[int, _Member] = {}
        self._jobs: dict[str, _Job] = {}
        self._numbers = itertools.count()
        self._news = asyncio.Event()
        self._admitting, self._closing = True, False

    def host_of(self, rank: int) -> str:
        """A rank that never said hello goes by its number."""
        host = self._members[rank].hello.host if rank in self._members else None
        return host or f"rank {rank}"

    async def serve(self, link: Link) -> None:
        hello = await link.receive()
        if not (self._admitting and isinstance(hello, Hello) and hello.rank not in self._members):
            link.close()
            return
        member = self._members[hello.rank] = _Member(link, hello)
        link.send(self._welcome)
        while message := await link.receive():
            member.missed_beats = 0
            match message:
                case Survey():
                    self.surveys[hello.rank] = message
                    self._news.set()
                case ForPeer() if job := self._jobs.get(message.job):
                    self._members[sum(job.ranks) - hello.rank].link.send(message)
                case Notice(event=Deferred(cell)) if job := self._jobs.get(message.job):
                    job.hooks.put_off(cell)
                case Notice() if job := self._jobs.get(message.job):
                    job.waiting.release()
                case Ended() if job := self._jobs.get(message.job):
                    job.endings.put_nowait(message.record)
        self._lose(hello.rank, "its supervisor died")

    async def surveyed(self, rank: int) -> None:
        while rank not in self.surveys and rank not in self.lost:
            self._news.clear()
            await self._news.wait()

    async def assemble(self, patience: float, absence: Callable[[], str] | None = None) -> None:
        """Wait for every rank's survey, for as long as they keep coming."""
        with suppress(TimeoutError):
            for rank in range(self.size):
                while rank not in self.surveys and rank not in self.lost:
                    self._news.clear()
                    await asyncio.wait_for(self._news.wait(), patience)
        self._admitting = False
        for rank in set(range(self.size)) - set(self.surveys):
            self._lose(rank, absence() if absence else "it never reached rank 0")

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            for rank, member in self._members.items():
                member.missed_beats += 1
                if member.missed_beats > _MISSED_BEATS:
                    self._lose(rank, f"it was silent for {_MISSED_BEATS * BEAT_SECONDS} s")

    def _lose(self, rank: int, reason: str) -> None:
        if not self._closing:
            self.lost.setdefault(rank, reason)
        if member := self._members.get(rank):
            member.link.close()
            member.gone.set()
            while member.jobs:
                self._jobs[member.jobs.pop()].endings.put_nowait(None)
        self._news.set()

    async def run(
        self,
        ranks: tuple[int, int],
        orders: tuple[WorkOrder, WorkOrder],
        change: Change,
        timeout: float,
        hooks: Hooks,
    ) -> list[Record]:
        """Run one pair of workers. Returns both records, that of the first to end first."""
        if any(rank in self.lost for rank in ranks):
            raise RankLost
        name, job = str(next(self._numbers)), _Job(ranks, hooks)
        first, second = members = [self._members[rank] for rank in ranks]
        self._jobs[name] = job
        hosts = (first.hello.host, second.hello.host)
        handoffs = (first.hello.handoff, second.hello.handoff)
        for member, order in zip(members, orders, strict=True):
            member.jobs.add(name)
            member.link.send(
                Start(
                    job=name,
                    order=order,
                    change=change,
                    timeout=timeout,
                    hosts=hosts,
                    handoffs=handoffs,
                )
            )

        async def wake() -> None:
            for _ in members:
                await job.waiting.acquire()
            await hooks.take_turn()
            for member in members:
                member.link.send(ForPeer(name, data=b""))

        waking = asyncio.create_task(wake())
        records: list[Record] = []
        try:
            while len(records) < 2:
                record = await job.endings.get()
                if record is None:
                    raise RankLost
                records.append(record)
                if not record.clean:
                    self._stop(name, members)
        finally:
            waking.cancel()
            self._stop(name, members)
            for member in members:
                member.jobs.discard(name)
            del self._jobs[name]
        return records

    @staticmethod
    def _stop(name: str, members: list[_Member]) -> None:
        for member in members:
            member.link.send(Stop(name))

    def announce(self, status: Status) -> None:
        for member in self._members.values():
            member.link.send(Verdict(status))

    async def dismiss(self, keep: set[int]) -> None:
        """Wait for the other ranks to clean up: a launcher kills them once rank 0 has failed."""
        self._admitting, self._closing = False, True
        for member in self._members.values():
            member.link.finish_sending()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_LEAVE):
                for rank in self._members.keys() - keep:
                    await self._members[rank].gone.wait()
