"""What rank 0's hub and each rank's agent say to each other over the link."""

from typing import TypeAlias

from msgspec import Struct

from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.settings import Change
from ucxdiag.model.stack import Host
from ucxdiag.model.worker_protocol import Deferred, Ready, Record, WorkOrder


class Hello(Struct, tag=True):
    rank: int
    host: str
    #: The name of the socket at which this rank takes over from a launcher's stub.
    handoff: str


class Welcome(Struct, tag=True):
    """Asks for a survey."""

    #: Rank 0's host, and its UCX_* variables where the launcher does not forward them.
    host: str
    unforwarded: dict[str, str]
    #: The settings that the run will try, to learn which of them this UCX has.
    wanted: list[str]
    #: Whether NIXL is all that the plan names, so that its UCX is the one to look at.
    only_nixl: bool = False


class SlurmTask(Struct):
    node: str
    #: srun's MPI plug-in; None for `--mpi=none`.
    plugin: str | None


class GuardHere(Struct, frozen=True):
    path: str | None = None
    #: Why it cannot be preloaded on this host.
    problem: str | None = None
    #: Whether the site's own LD_PRELOAD has it.
    in_use: bool = False


class Survey(Struct, tag=True, kw_only=True):
    """What one rank found on its host."""

    host: Host
    #: The cores that it is bound to, and those that the job has on its host.
    cpus: list[int] = []
    job_cpus: list[int] = []
    #: How many files its supervisor may have open.
    file_limit: int | None = None
    slurm: SlurmTask | None = None
    #: True where no MPI loads, and there is no sign that one should.
    no_mpi: bool = False
    #: Those of the wanted settings that its UCX does not have.
    lacking: list[str] = []
    #: Those of them, and of the site's own, that belong to a module which is not loaded there.
    absent_modules: list[str] = []
    findings: list[Finding] = []
    guard: GuardHere = GuardHere()
    #: Those of rank 0's variables that this rank had to be given.
    adopted: dict[str, str] = {}


class Start(Struct, tag=True, kw_only=True):
    job: str
    order: WorkOrder
    change: Change
    #: Seconds for each cell.
    timeout: float
    #: Both sides' host names and hand-off sockets.
    hosts: tuple[str, str]
    handoffs: tuple[str, str]


class ForPeer(Struct, tag=True):
    """Relayed to a job's other side: bytes for its worker, or a daemon to start there."""

    job: str
    data: bytes | None = None
    daemon: str | None = None


class Notice(Struct, tag=True):
    """What cannot wait for the end of a job. Ready is answered with an empty ForPeer."""

    job: str
    event: Ready | Deferred


class Ended(Struct, tag=True):
    job: str
    record: Record


class Stop(Struct, tag=True):
    job: str


class Verdict(Struct, tag=True):
    """For ranks whose exit status no launcher replaces with rank 0's."""

    status: Status


class Beat(Struct, tag=True):
    pass


Message: TypeAlias = (
    Hello | Welcome | Survey | Start | ForPeer | Notice | Ended | Stop | Verdict | Beat
)
