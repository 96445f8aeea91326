"""What is known of an allocator, an operation or a transport. A record decorates its code."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

_Code = TypeVar("_Code", bound=Callable[..., Any])

EVERY_PRESET = ("quick", "default", "full")
FULL_ONLY = ("full",)
WHEN_NAMED = ()

KIB, MIB = 1 << 10, 1 << 20
#: UCX copies the first inline and the next two through its own buffers. The last two are a
#: rendezvous: one within UCX's fragment size, and one across it that ends in a scrap.
SIZES = (8, 4 * KIB, 64 * KIB, 4 * MIB, 8 * MIB + 24)


@dataclass
class Record:
    _registered: ClassVar[list["Record"]] = []

    #: A public contract, since it is part of cells' ids.
    name: str
    #: For the manual's tables, in Markdown.
    description: str
    _: KW_ONLY
    #: Whom it stands for, in a user's words: "programs that ...".
    programs: str
    presets: tuple[str, ...] = EVERY_PRESET
    #: A Python module without which presets leave it out.
    needs: str | None = None
    #: Others that would do instead.
    or_needs: tuple[str, ...] = ()
    code: Callable[..., Any] = field(init=False)

    def __call__(self, code: _Code) -> _Code:
        self.code = code
        self._registered.append(self)
        return code

    @classmethod
    def by_name(cls) -> dict[str, Self]:
        records = (one for one in cls._registered if isinstance(one, cls))
        return {one.name: one for one in sorted(records, key=cls.position)}

    def position(self) -> tuple[int, ...]:
        """Records that tie stay in the order of their source."""
        return ()


@dataclass(kw_only=True)
class Allocator(Record):
    """Its code takes a Request and returns a Buffer, or raises Unavailable."""

    #: No UCX release hooks it properly and few programs meet it, so its failure only warns.
    edge: bool = False
    #: A pass without this says nothing about the GPU.
    on_gpu: bool = True
    #: It comes from a package that a site may well lack. A run is whole without it.
    optional: bool = False
    #: UCX's oldest hooks are sure to miss it, so it must fail in the control column.
    missed_by_reloc: bool = False
    #: False where it brings a large library, with start-up and exit code of its own.
    may_share: bool = True
    #: Whether its memory comes from a second process.
    imported: bool = False
    #: The finding for transfers that are much slower with it than with other allocators.
    if_slow: str = "slow-path"

    def position(self) -> tuple[int, ...]:
        return -len(self.presets), self.edge


class Suspect(NamedTuple):
    """The finding for an operation that fails just where it differs from a plain send."""

    finding: str
    stage: str = "transfer"
    #: None for any failure.
    verdict: str | None = None


@dataclass(kw_only=True)
class Operation(Record):
    """Its code takes an Exercise. If it measures, it returns each round's seconds a message."""

    presets: tuple[str, ...] = FULL_ONLY
    #: Of the buffers that it is given.
    sizes: tuple[int, ...] = SIZES
    #: The one allocator that it runs with, whatever the plan's are.
    allocator: str | None = None
    transports: tuple[str, ...] = ("mpi", "ucx-py", "ucxx", "ucp")
    #: MPI libraries document it as unsupported on GPU buffers, so its failure only warns.
    unsupported: bool = False
    #: UCX may knowingly copy GPU memory with the CPU, so a crash does not show what it detected.
    one_sided: bool = False
    #: No other pair may even be there on its hosts meanwhile.
    exclusive: bool = False
    #: Its pair starts beside others, and is timed once they have ended or are waiting too.
    measures: Literal["bandwidth", "latency"] | None = None
    #: What runs in place of its code, on its largest buffer alone, to show what a route costs.
    timing: Callable[..., list[float]] | None = None
    #: Whether CUDA is shut down before the transport, with the buffers still allocated.
    resets_context: bool = False
    #: Whether it asks MPI for MPI_THREAD_MULTIPLE.
    threads: bool = False
    suspect: Suspect | None = None

    @property
    def transport_options(self) -> dict[str, bool]:
        """How its Transport has to be created."""
        options = {"timed": bool(self.measures), "threads": self.threads}
        return {name: value for name, value in options.items() if value}

    def sizes_over(self, transport: "TransportRecord", *, timed: bool) -> tuple[int, ...]:
        if timed:
            return self.sizes[-1:]
        return transport.sizes if transport.sizes and self.name in transport.plain else self.sizes

    def runs_over(self, transport: str) -> bool:
        return transport in self.transports


@dataclass(kw_only=True)
class TransportRecord(Record):
    """Its code is a subclass of Transport."""

    #: What its users ordinarily do. These run with every allocator, and may share processes.
    plain: tuple[str, ...] = ("send",)
    #: Of their buffers, where the usual ones would take too long. Timed runs keep those.
    sizes: tuple[int, ...] = ()
    #: Whether it calls libucp itself, so that there is no other path for it to take.
    direct: bool = False
    #: Whether it may bring a UCX of its own, which is then the one to test.
    own_ucx: bool = False
    #: Whether its `ping_pong` is a loop in C.
    timed_in_c: bool = False
    #: Whether its two processes need an mpiexec.
    launched: bool = False
    #: Variables that make it use the site's UCX, and not one from a wheel.
    site_ucx: dict[str, str] = field(default_factory=dict)

    def position(self) -> tuple[int, ...]:
        return not self.launched, self.own_ucx, self.direct
