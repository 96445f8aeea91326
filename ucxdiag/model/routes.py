"""What a route is called, and whether it is slow. `matrix` and `watch` both decide that here."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

from msgspec import Struct

from ucxdiag.model.gpus import Link
from ucxdiag.model.net_devices import list_rdma_ports

#: Data moves straight between the buffers, through UCX's own buffers, or in ordinary messages.
RouteKind: TypeAlias = Literal["zero-copy", "staged", "software"]
#: Fastest first.
ROUTE_KINDS: tuple[RouteKind, ...] = get_args(RouteKind)
#: What UCX did with the data: a remote read or write of the buffer itself, the same by way of
#: staging buffers, a copy into the transport's own buffers, or a put or get made of messages.
Mechanism: TypeAlias = Literal["remote-access", "pipeline", "copy", "emulation"]
_SHARED_MEMORY = ("self/", "sysv/", "posix/", "xpmem/")


class Route(Struct, kw_only=True):
    """How a message travelled. For a cell, that is its largest."""

    kind: RouteKind
    #: Each as `transport/device`. UCX names none for some copies through shared memory.
    lanes: list[str]
    #: UCX's own words for it.
    protocol: str = ""
    #: Whether it is a send between hosts that have no RDMA, for which there is no other route.
    unavoidable: bool = False
    #: Whether the message could have gone straight from buffer to buffer, and did not. Either the
    #: bare stack sends it so, or it is plain GPU memory within a host that allows CUDA IPC.
    direct_possible: bool = False
    #: What was seen to be in the way of CUDA IPC there, as a clause.
    ipc_obstacle: str = ""
    #: The link that NVML shows between the two GPUs, if CUDA IPC could have used it and did not.
    unused_link: Link | None = None

    @property
    def uses_ipc(self) -> bool:
        """Whether one of its lanes is CUDA IPC."""
        return any(lane.startswith("cuda_ipc/") for lane in self.lanes)

    @property
    def is_shared_memory(self) -> bool:
        """Whether all its lanes are host memory that both processes have mapped."""
        return all(lane.startswith(_SHARED_MEMORY) for lane in self.lanes)

    @property
    def uses_adapters(self) -> bool:
        """Whether the data passes through RDMA adapters."""
        return bool(list_rdma_ports(self.lanes))

    @property
    def is_slow(self) -> bool:
        """Whether GPU data could have avoided it for a faster one."""
        return (self.kind == "software" and not self.unavoidable) or self.direct_possible

    def is_better_than(self, other: "Route") -> bool:
        """Whether it is of a faster kind, or is as direct but by CUDA IPC and not a network."""
        if self.kind == other.kind:
            return self.kind == "zero-copy" and self.uses_ipc and not other.uses_ipc
        return ROUTE_KINDS.index(self.kind) < ROUTE_KINDS.index(other.kind)

    def __str__(self) -> str:
        return f"{self.kind} over {', '.join(self.lanes)}" if self.lanes else self.kind


def name_route(mechanism: Mechanism, lanes: Sequence[str], *, one_sided: bool) -> RouteKind:
    """Return the kind of route that a mechanism on these lanes amounts to."""
    if mechanism == "remote-access":
        return "zero-copy"
    if mechanism == "pipeline":
        # TCP has no remote writes. It emulates those of a pipeline with messages.
        return "software" if lanes and all(lane.startswith("tcp/") for lane in lanes) else "staged"
    is_shared = all(lane.startswith(_SHARED_MEMORY) for lane in lanes)
    return "staged" if mechanism == "copy" and (is_shared or one_sided) else "software"


class RouteEnd(NamedTuple):
    """What one of the two processes has, as far as it decides which routes are possible."""

    has_rdma: bool = False
    #: The UUID of the GPU that it uses. It is empty if that is not known.
    gpu: str = ""
    is_mig: bool = False
    #: For each GPU that it can see, whether its own can access that one's memory.
    visible_gpus: Mapping[str, bool] = {}
    namespaces: Mapping[str, int] = {}
    #: Its GPU's link to each GPU that NVML shows, hidden ones included.
    links: Mapping[str, Link] = {}


def compare_with_possible(
    route: Route,
    ends: tuple[RouteEnd, RouteEnd],
    *,
    same_host: bool,
    one_sided: bool,
    suits_ipc: bool,
) -> None:
    """Note in a route whether these two processes could have had a faster one.

    `suits_ipc` says that the message is one which CUDA IPC should carry within a host.
    """
    if route.kind == "software":
        lacks_rdma = not (same_host or all(end.has_rdma for end in ends))
        route.unavoidable = lacks_rdma and not one_sided
    # Where UCX cannot map the peer's buffer, it may still use cuda_ipc for staging buffers.
    is_direct_ipc = route.uses_ipc and route.kind == "zero-copy"
    if suits_ipc and same_host and not is_direct_ipc and _hardware_allows_ipc(*ends):
        route.direct_possible = True
        route.ipc_obstacle = _find_ipc_obstacle(*ends)
        route.unused_link = ends[0].links.get(ends[1].gpu)


def _hardware_allows_ipc(own: RouteEnd, peer: RouteEnd) -> bool:
    """Where neither CUDA nor NVML shows the peer's GPU, it is taken to, as a server's GPUs do."""
    if own.gpu == peer.gpu:
        return True
    if own.is_mig or peer.is_mig:
        return False
    if link := own.links.get(peer.gpu):
        return link != "none"
    return own.visible_gpus.get(peer.gpu, True)


def _find_ipc_obstacle(own: RouteEnd, peer: RouteEnd) -> str:
    obstacles = [
        f"the ranks are in separate {kind} namespaces"
        for kind, identity in own.namespaces.items()
        if peer.namespaces.get(kind, identity) != identity
    ]
    are_known = own.gpu and peer.gpu
    if are_known and not (peer.gpu in own.visible_gpus and own.gpu in peer.visible_gpus):
        obstacles.append("a rank cannot see its peer's GPU")
    return ", and ".join(obstacles)
