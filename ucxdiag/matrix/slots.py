"""How many pairs of workers run on a host at once, and how one gets the host to itself."""

import asyncio
import math
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from ucxdiag.cluster.messages import Survey
from ucxdiag.model.cell import Ranks

#: This covers a CUDA context and the buffers of a shared process, with room to spare.
_GPU_BYTES_PER_WORKER = 1280 << 20
#: The driver creates contexts one at a time, so more pairs than this would only wait.
_MAX_JOBS = 32
#: This keeps the driver busy, without making the pairs that the verdict needs queue for it.
_MAX_BACKGROUND_JOBS = 12
#: A worker mostly waits. Recent UCX yields its core for a second while it installs its hooks.
_WORKERS_PER_CORE = 4
#: The descriptors that a supervisor needs for each pair, if it runs both of its sides.
_FILES_PER_PAIR = 18
#: The descriptors that it needs besides those, and besides one for each link to another rank.
_SPARE_FILES = 32


def default_jobs(surveys: list[Survey]) -> int:
    """Return how many workers each rank of one host can run at once, by cores and GPU memory."""
    cores = len({cpu for survey in surveys for cpu in survey.job_cpus or survey.cpus})
    gpus = surveys[0].host.cuda.gpus
    free = min((gpu.memory_free for gpu in gpus), default=0)
    ranks_per_gpu = math.ceil(len(surveys) / max(1, len(gpus)))
    by_memory = free // (_GPU_BYTES_PER_WORKER * ranks_per_gpu)
    return max(1, min(_WORKERS_PER_CORE * cores // len(surveys), by_memory, _MAX_JOBS))


def _max_jobs(surveys: list[Survey], links: int) -> int:
    """Return the limit on `--jobs` for one host, above which our own workers would fail cells."""
    if any(survey.host.cuda.exclusive for survey in surveys):
        return 1
    limit = min(filter(None, (survey.file_limit for survey in surveys)), default=None)
    if limit is None:
        return sys.maxsize
    return max(1, (limit - links - _SPARE_FILES) // _FILES_PER_PAIR)


class _HostLock:
    """A readers-writer lock on a host: working pairs share it, and a timed pair holds it alone."""

    def __init__(self) -> None:
        self.exclusive, self._entering, self._sharers = asyncio.Lock(), asyncio.Lock(), 0

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        async with self._entering:
            if not self._sharers:
                await self.exclusive.acquire()
            self._sharers += 1
        try:
            yield
        finally:
            self._sharers -= 1
            if not self._sharers:
                self.exclusive.release()


class Slots:
    """Limits the workers that run at once. Each rank has as many slots as its host has `jobs`."""

    def __init__(self, surveys: Mapping[int, Survey], jobs: int | None) -> None:
        self._host_of = {rank: survey.host.name for rank, survey in surveys.items()}
        self._ranks_on: dict[str, list[int]] = defaultdict(list)
        for rank, host in self._host_of.items():
            self._ranks_on[host].append(rank)
        self.jobs = {}
        for host, ranks in self._ranks_on.items():
            local = [surveys[rank] for rank in ranks]
            limit = _max_jobs(local, links=len(surveys) if 0 in ranks else 1)
            self.jobs[host] = min(jobs or default_jobs(local), limit)
        jobs_of = {rank: self.jobs[host] for rank, host in self._host_of.items()}
        self._slots = {rank: asyncio.Semaphore(count) for rank, count in jobs_of.items()}
        self._background_slots = {
            rank: asyncio.Semaphore(min(count, _MAX_BACKGROUND_JOBS))
            for rank, count in jobs_of.items()
        }
        #: Only one pair at a time may collect all of a host's slots.
        self._collecting: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._host_locks: dict[str, _HostLock] = defaultdict(_HostLock)

    @asynccontextmanager
    async def hold(
        self, ranks: Ranks, *, exclusive: bool, background: bool = False
    ) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Wait for a slot on each rank of a pair, or for all of its hosts' if it is `exclusive`.

        The value is a function that a pair calls before it is timed, to wait until nothing else
        works on its hosts, and again afterwards, to share them once more. Only a few `background`
        pairs queue at a time, so others overtake them.
        """
        # Everything is taken in sorted order, so that no two holders wait for each other.
        hosts = sorted({self._host_of[rank] for rank in ranks})
        async with AsyncExitStack() as slots, AsyncExitStack() as host_locks:
            if background:
                for rank in sorted(ranks):
                    await slots.enter_async_context(self._background_slots[rank])
            wanted = list(ranks)
            if exclusive:
                for host in hosts:
                    await slots.enter_async_context(self._collecting[host])
                wanted = [rank for host in hosts for rank in self._ranks_on[host] * self.jobs[host]]
            for rank in sorted(wanted):
                await slots.enter_async_context(self._slots[rank])
            for host in hosts:
                await host_locks.enter_async_context(self._host_locks[host].shared())

            is_timed = False

            async def take_turn() -> None:
                nonlocal is_timed
                is_timed = not is_timed
                await host_locks.aclose()
                for lock in map(self._host_locks.__getitem__, hosts):
                    await host_locks.enter_async_context(
                        lock.exclusive if is_timed else lock.shared()
                    )

            yield take_turn
