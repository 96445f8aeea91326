"""Which ranks run cells together, how many pairs run at once, and how one gets a host to itself."""

import asyncio
import math
import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from ucxdiag.cluster.messages import Survey

_T = TypeVar("_T")
#: A CUDA context, the buffers of a shared process, and room to spare.
_GPU_BYTES_PER_WORKER = 1280 << 20
#: The driver creates contexts one at a time, so more pairs than this only wait.
_MOST_JOBS = 32
#: Enough to keep the driver busy, without making the pairs that the verdict needs queue for it.
_MOST_BACKGROUND = 12
#: A worker mostly waits: UCX 1.22 yields its core for a second while it installs its hooks.
_WORKERS_PER_CORE = 4
#: Of a supervisor that plays both sides, and what it needs besides one for each rank's link.
_FILES_PER_PAIR, _SPARE_FILES = 18, 32


def pair_ranks(host_of: Mapping[int, str]) -> list[tuple[int, int]]:
    """Every rank gets a partner on its own host and one on another, wherever there is one."""
    ranks_on: dict[str, list[int]] = defaultdict(list)
    for rank in sorted(host_of):
        ranks_on[host_of[rank]].append(rank)
    hosts = list(ranks_on.values())
    within = [pair for ranks in hosts for pair in _couples(ranks)]
    neighbours = list(_couples(hosts))
    if len(hosts) == 3:
        # Otherwise one host would be in every pair, and its faults would look like everyone's.
        neighbours.append((hosts[0], hosts[2]))
    across = [
        (first[index % len(first)], second[index % len(second)])
        for first, second in neighbours
        for index in range(max(len(first), len(second)))
    ]
    return within + across


def replace_lost(
    pairs: list[tuple[int, int]], lost: set[int], host_of: Callable[[int], str]
) -> list[tuple[int, int]] | None:
    """A rank whose partner was lost is still owed its test, across hosts if possible.

    Returns the pairs to go on with, or None where no new pair can be made.
    """
    whole = [pair for pair in pairs if lost.isdisjoint(pair)]
    widowed = {rank for pair in pairs if not lost.isdisjoint(pair) for rank in pair} - lost
    living = sorted({rank for pair in whole for rank in pair} | widowed)
    new = []
    for index, rank in enumerate(sorted(widowed)):
        elsewhere = [one for one in living if host_of(one) != host_of(rank)]
        if others := elsewhere or [one for one in living if one != rank]:
            first, second = sorted((rank, others[index % len(others)]))
            new.append((first, second))
    return list(dict.fromkeys([*whole, *new])) if new else None


def _couples(items: Sequence[_T]) -> Iterator[tuple[_T, _T]]:
    """The last of an odd number is paired with the one before it, which then runs twice."""
    yield from zip(items[::2], items[1::2], strict=False)
    if len(items) % 2 and len(items) > 1:
        yield items[-2], items[-1]


def default_jobs(surveys: list[Survey]) -> int:
    """How many workers each rank of one host can run at once."""
    cores = len({cpu for survey in surveys for cpu in survey.job_cpus or survey.cpus})
    gpus = surveys[0].host.cuda.gpus
    free = min((gpu.memory_free for gpu in gpus), default=0)
    ranks_per_gpu = math.ceil(len(surveys) / max(1, len(gpus)))
    by_memory = free // (_GPU_BYTES_PER_WORKER * ranks_per_gpu)
    return max(1, min(_WORKERS_PER_CORE * cores // len(surveys), by_memory, _MOST_JOBS))


def _most_jobs(surveys: list[Survey], links: int) -> int:
    """What no --jobs may exceed on one host, or ucxdiag's own shortage would fail a cell."""
    if any(survey.host.cuda.exclusive for survey in surveys):
        return 1
    limit = min(filter(None, (survey.file_limit for survey in surveys)), default=None)
    return (
        sys.maxsize if limit is None else max(1, (limit - links - _SPARE_FILES) // _FILES_PER_PAIR)
    )


def assign_gpus(surveys: Mapping[int, Survey]) -> dict[int, int]:
    """Rank N of a host gets its Nth GPU. One that finds every exclusive GPU taken is left out."""
    seen: Counter[str] = Counter()
    taken, devices = set(), {}
    for rank, survey in sorted(surveys.items()):
        name, cuda = survey.host.name, survey.host.cuda
        for step in range(len(cuda.gpus)):
            device = (seen[name] + step) % len(cuda.gpus)
            gpu = cuda.gpus[device]
            if gpu.compute_mode != "prohibited" and (name, gpu.uuid) not in taken:
                devices[rank] = device
                if cuda.exclusive and gpu.compute_mode != "default":
                    taken.add((name, gpu.uuid))
                break
        seen[name] += 1
    return devices


class _Floor:
    """One host, which any number of pairs may work on, or one may have to itself for timing."""

    def __init__(self) -> None:
        self.whole, self._door, self._working = asyncio.Lock(), asyncio.Lock(), 0

    @asynccontextmanager
    async def share(self) -> AsyncIterator[None]:
        async with self._door:
            if not self._working:
                await self.whole.acquire()
            self._working += 1
        try:
            yield
        finally:
            self._working -= 1
            if not self._working:
                self.whole.release()


class Slots:
    def __init__(self, surveys: Mapping[int, Survey], jobs: int | None) -> None:
        self.devices = assign_gpus(surveys)
        self._host_of = {rank: survey.host.name for rank, survey in surveys.items()}
        self._ranks_on: dict[str, list[int]] = defaultdict(list)
        for rank, host in self._host_of.items():
            self._ranks_on[host].append(rank)
        self.jobs = {}
        for host, ranks in self._ranks_on.items():
            local = [surveys[rank] for rank in ranks]
            most = _most_jobs(local, links=len(surveys) if 0 in ranks else 1)
            self.jobs[host] = min(jobs or default_jobs(local), most)
        jobs_of = {rank: self.jobs[host] for rank, host in self._host_of.items()}
        self._permits = {rank: asyncio.Semaphore(count) for rank, count in jobs_of.items()}
        self._background = {
            rank: asyncio.Semaphore(min(count, _MOST_BACKGROUND)) for rank, count in jobs_of.items()
        }
        self._claims: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._floors: dict[str, _Floor] = defaultdict(_Floor)

    @asynccontextmanager
    async def hold(
        self, ranks: tuple[int, int], *, exclusive: bool, background: bool = False
    ) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Room for a pair. Gives a function that waits until nothing else works on its hosts.

        Few `background` pairs queue at a time, so the others overtake them.
        Everything is taken in sorted order, so that no two holders wait for each other.
        """
        hosts = sorted({self._host_of[rank] for rank in ranks})
        async with AsyncExitStack() as held, AsyncExitStack() as floors:
            for rank in sorted(ranks) if background else ():
                await held.enter_async_context(self._background[rank])
            wanted = list(ranks)
            if exclusive:
                for host in hosts:
                    await held.enter_async_context(self._claims[host])
                wanted = [rank for host in hosts for rank in self._ranks_on[host] * self.jobs[host]]
            for rank in sorted(wanted):
                await held.enter_async_context(self._permits[rank])
            for host in hosts:
                await floors.enter_async_context(self._floors[host].share())

            async def take_turn() -> None:
                await floors.aclose()
                for host in hosts:
                    await floors.enter_async_context(self._floors[host].whole)

            yield take_turn
