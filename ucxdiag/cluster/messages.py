"""The messages between rank 0's hub and each rank's agent.

`pair` is the id that the hub gives to one run of a pair of workers.
"""

from typing import TypeAlias

from msgspec import Struct

from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.settings import Change
from ucxdiag.model.stack import Host, Setting
from ucxdiag.model.variables import merge_settings
from ucxdiag.model.worker_protocol import Deferred, Ready, WorkerRecord, WorkOrder


class Hello(Struct, tag=True):
    """An agent's first message, which says who it is."""

    rank: int
    host: str
    #: The name of the socket at which placeholders hand their MPI ranks to this rank.
    handoff_socket: str
    #: How many ranks it has been told that the job has.
    size: int


class Refusal(Struct, tag=True):
    """The hub's answer to an agent that cannot be part of the job."""

    reason: str


class SurveyRequest(Struct, tag=True):
    """The hub's first message, which asks the agent to survey its host."""

    #: The name of rank 0's host.
    host: str
    #: Rank 0's UCX_* variables, if the launcher does not forward them to other hosts.
    unforwarded_variables: dict[str, str]
    #: The settings that the run will try, to learn which of them this UCX has.
    settings_to_check: list[str]
    #: Whether NIXL is all that the plan names, so that its UCX is the one to look at.
    only_nixl: bool = False


class SlurmTask(Struct):
    """How srun started a rank."""

    node: str
    #: srun's MPI plug-in; None for `--mpi=none`.
    plugin: str | None


class GuardAvailability(Struct, frozen=True):
    """Whether the guard can be preloaded on one host."""

    path: str | None = None
    #: Why it cannot, where there is no path.
    problem: str | None = None
    #: Whether the site's own LD_PRELOAD has it.
    in_use: bool = False


class Survey(Struct, tag=True, kw_only=True):
    """What one rank found on its host."""

    host: Host
    #: The site's variables in the rank's environment.
    variables: dict[str, str] = {}
    #: Those of ALLOCATOR_VARIABLES that are set.
    allocator_variables: dict[str, str] = {}
    #: The identity of the rank's PID namespace and of its IPC namespace.
    namespaces: dict[str, int] = {}
    #: The cores that the rank is bound to, and those that the job has on its host.
    cpus: list[int] = []
    job_cpus: list[int] = []
    #: How many files its supervisor may have open.
    file_limit: int | None = None
    slurm: SlurmTask | None = None
    #: True where no MPI loads, and there is no sign that one should.
    no_mpi: bool = False
    #: The settings that the hub asked about and that this host's UCX does not have.
    unsupported_settings: list[str] = []
    #: The settings, asked about or the site's own, whose UCX module is not loaded on this host.
    absent_modules: list[str] = []
    findings: list[Finding] = []
    guard: GuardAvailability = GuardAvailability()
    #: The variables that this rank took from rank 0, since the launcher had not forwarded them.
    variables_from_rank_0: dict[str, str] = {}

    def list_settings(self) -> list[Setting]:
        """Return the site's settings, as NIXL's own UCX reads them and then as the site's does."""
        installations = (self.host.ucx_for("nixl"), self.host.ucx)
        merged = (merge_settings(ucx.settings, self.variables) for ucx in installations)
        return [setting for settings in merged for setting in settings.values()]


class Start(Struct, tag=True, kw_only=True):
    """Asks an agent to run its side of a pair."""

    pair: str
    order: WorkOrder
    change: Change
    #: The seconds that each cell may take.
    timeout: float
    #: Both sides' host names and handoff sockets.
    hosts: tuple[str, str]
    handoff_sockets: tuple[str, str]


class ForPeer(Struct, tag=True):
    """Relayed to a pair's other side: bytes for its worker, or a daemon to start there."""

    pair: str
    data: bytes | None = None
    daemon: str | None = None


class UrgentEvent(Struct, tag=True):
    """An event that cannot wait for the worker's end. Ready is answered with an empty ForPeer."""

    pair: str
    event: Ready | Deferred


class Ended(Struct, tag=True):
    """Tells the hub that a worker has ended, and what it did."""

    pair: str
    record: WorkerRecord


class Stop(Struct, tag=True):
    """Asks an agent to kill its side of a pair, if it still runs, and to clean up."""

    pair: str


class FinalStatus(Struct, tag=True):
    """The run's status, for ranks that have no launcher to report rank 0's exit status for them."""

    status: Status


class Heartbeat(Struct, tag=True):
    """Tells the hub that an agent is still alive."""


Message: TypeAlias = (
    Hello
    | Refusal
    | SurveyRequest
    | Survey
    | Start
    | ForPeer
    | UrgentEvent
    | Ended
    | Stop
    | FinalStatus
    | Heartbeat
)
