"""Which GPUs each host has, which pairs of them are tested, and which ranks run each pair."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise, product
from typing import NamedTuple, TypeAlias

from ucxdiag.cluster.messages import Survey
from ucxdiag.model.cell import Ranks
from ucxdiag.model.gpus import HostGpu, format_uuid
from ucxdiag.model.stack import Gpu

TwoGpus: TypeAlias = tuple[HostGpu, HostGpu]
#: In a smaller ring, two faulty GPUs could be in every pair. So few GPUs have few pairs anyway.
_SMALLEST_RING = 5


class Placement(NamedTuple):
    """Two GPUs, and a rank for each."""

    gpus: TwoGpus
    ranks: Ranks
    #: For each of the two ranks, its GPU's position among those that it can see.
    devices: dict[int, int]


def list_gpus(surveys: Mapping[int, Survey]) -> list[HostGpu]:
    """Return each GPU of each host once. Ranks may see different ones, and in different orders."""
    by_host: dict[str, dict[str, Gpu]] = defaultdict(dict)
    for _, survey in sorted(surveys.items()):
        by_host[survey.host.name] |= {gpu.uuid: gpu for gpu in survey.host.cuda.gpus if gpu.uuid}
    return [gpu for host, gpus in by_host.items() for gpu in _number_gpus(host, gpus)]


def _number_gpus(host: str, visible: Mapping[str, Gpu]) -> Iterator[HostGpu]:
    numbers = {gpu.number for gpu in visible.values()} - {None}
    ranks_agree = len(numbers) == len(visible)
    in_bus_order = sorted(visible.values(), key=lambda gpu: (gpu.bus_id, gpu.uuid))
    for position, gpu in enumerate(in_bus_order):
        yield HostGpu(
            host=host,
            uuid=gpu.full_uuid,
            number=gpu.number if ranks_agree else position,
            bus_id=gpu.bus_id,
            usable=gpu.compute_mode != "prohibited",
        )
    for uuid in sorted({peer for gpu in visible.values() for peer in gpu.links} - visible.keys()):
        yield HostGpu(host=host, uuid=format_uuid(uuid, is_mig=False), usable=False)


def place_gpu_pairs(
    surveys: Mapping[int, Survey],
    rank_pairs: Sequence[Ranks],
    own_devices: Mapping[int, int],
    *,
    every_pair: bool,
) -> list[Placement]:
    """Return pairs that take in every GPU of the hosts that have several.

    `own_devices` has the GPU on which each rank runs its other cells.
    """
    in_use = {rank: surveys[rank] for pair in rank_pairs for rank in pair}
    placer = _Placer(in_use, own_devices)
    by_host: dict[str, list[HostGpu]] = defaultdict(list)
    for gpu in list_gpus(surveys):
        if gpu.usable and placer.can_reach(gpu):
            by_host[gpu.host].append(gpu)
    for gpus in by_host.values():
        is_ring = not every_pair and len(gpus) >= _SMALLEST_RING
        for pair in _pair_in_ring(gpus) if is_ring else combinations(gpus, 2):
            placer.place(pair)
        # Two GPUs that only one and the same rank can see cannot be paired with each other.
        for pair in combinations(gpus, 2):
            if placer.lacks_partner(pair):
                placer.place(pair)
    # A host with one rank, or with two GPUs, needs the GPUs of another host as partners.
    for shift, ranks in product((0, 1), rank_pairs):
        first, second = (by_host[surveys[rank].host.name] for rank in ranks)
        count = max(len(first), len(second))
        if first is not second and first and second and count > 1:
            for index in range(count):
                pair = first[index % len(first)], second[(index + shift) % len(second)]
                if placer.lacks_partner(pair):
                    placer.place(pair)
    return placer.placements


def _pair_in_ring(gpus: Sequence[HostGpu]) -> Iterator[TwoGpus]:
    """Pair each GPU with two others, so that a faulty one stands out. Two pairs join the halves."""
    yield from pairwise(gpus)
    yield gpus[0], gpus[-1]


class _Placer:
    """Finds two ranks for each pair of GPUs, and spreads the pairs over the ranks."""

    def __init__(self, surveys: Mapping[int, Survey], own_devices: Mapping[int, int]) -> None:
        self.placements: list[Placement] = []
        self._own_devices = own_devices
        self._partners: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
        self._load: Counter[int] = Counter()
        #: By host and UUID, the ranks that can see a GPU, and its position for each of them.
        self._devices: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
        for rank, survey in sorted(surveys.items()):
            for device, gpu in enumerate(survey.host.cuda.gpus):
                self._devices[survey.host.name, gpu.full_uuid][rank] = device

    def can_reach(self, gpu: HostGpu) -> bool:
        return (gpu.host, gpu.uuid) in self._devices

    def lacks_partner(self, gpus: TwoGpus) -> bool:
        """Whether either GPU has fewer than the two partners that show which GPU is at fault."""
        return any(len(self._partners[gpu.host, gpu.uuid]) < 2 for gpu in gpus)

    def place(self, gpus: TwoGpus) -> None:
        """Add a pair, unless it is there already or no two ranks can take one of its GPUs each."""
        own, peer = ((gpu.host, gpu.uuid) for gpu in gpus)
        first, second = self._devices[own], self._devices[peer]
        choices = [
            {one: first[one], other: second[other]}
            for one in first
            for other in second
            if one != other
        ]
        if choices and peer not in self._partners[own]:
            devices = min(choices, key=self._rate)
            one, other = devices
            self._load.update([one, other])
            self._partners[own].add(peer)
            self._partners[peer].add(own)
            self.placements.append(Placement(gpus, (one, other), devices))

    def _rate(self, devices: Mapping[int, int]) -> tuple[int, int]:
        # A GPU in exclusive-process mode is free only while its own rank runs nothing else on it.
        borrowed = sum(self._own_devices[rank] != device for rank, device in devices.items())
        return borrowed, sum(self._load[rank] for rank in devices)
