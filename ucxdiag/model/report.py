"""The report: everything that one run of the matrix observed and concluded."""

from typing import Literal, TypeAlias

from msgspec import Struct, field

from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import Recommendation, Variables, Workaround, find_test_aids
from ucxdiag.model.stack import Host, Stack

SCHEMA_VERSION = 1
GuardOutcome: TypeAlias = Literal[
    "proved",
    "cures-less",
    "breaks",
    "stood-aside",
    "no-cure",
    "unconfirmed",
    "not-needed",
    "not-tried",
    "in-use",
]


class Guard(Struct, kw_only=True):
    """The guard, tried in place of the part of the fix that turns UCX's cache off."""

    outcome: GuardOutcome
    #: The outcome and its reason, in words.
    summary: str
    #: The library's path; several where the hosts differ.
    paths: list[str] = []
    #: Null unless proved. Its variables are those that are needed besides the guard.
    fix: Recommendation | None = None


class SiteMpi(Struct, kw_only=True):
    """MPI as users get it, with nothing forcing it onto UCX."""

    #: "UCX", "Open MPI's ob1", "MPICH's shared memory"; "unknown" where MPI did not start.
    path: str
    uses_ucx: bool | None
    #: In a sweep whose pairs differ, which one this is about: " within gpu002". Else empty.
    where: str = ""
    #: Whether GPU transfers work on that path; None where none could be tested.
    works: bool | None
    #: Whether the recommendation cures these jobs, on this path or by moving them to UCX.
    cured_by_fix: bool = False
    #: Transfers that did not go through UCX. They are no verdict on UCX, so they stand apart.
    cells: list[Cell] = []


class SrunStart(Struct, kw_only=True):
    """Users' path on one pair of ranks, as real srun steps."""

    #: What `srun --mpi` was given.
    plugin: str
    #: " within gpu002"
    where: str = ""
    #: Whether that is the plug-in with which ucxdiag itself was started.
    own: bool = False
    #: Whether MPI starts; None where srun started no step.
    starts: bool | None = None
    cells: list[Cell] = []


class Pair(Struct, kw_only=True):
    """Two ranks that ran cells together, in a run with more than two."""

    ranks: tuple[int, int]
    hosts: tuple[str, str]
    #: Whether it was formed to find out which side of a failing pair is at fault.
    cross_check: bool = False
    cells: list[Cell] = []


class HostResult(Struct, kw_only=True):
    name: str
    status: Status
    #: "lost" where one of its ranks died or stalled.
    state: Literal["tested", "untested", "lost"] = "tested"
    #: The site's cells that fail because of this host, with their verdicts.
    failures: dict[str, str] = {}
    #: How it differs from most hosts, a phrase each: "UCX 1.9.0 (most have 1.22.0)".
    differences: list[str] = []


class Report(Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    status: Status
    #: False while cells remain, and after an interruption.
    complete: bool
    emulated: bool
    #: One sentence: why the status is what it is.
    summary: str = ""
    ucxdiag_version: str = ""
    #: ISO 8601, in UTC.
    started: str = ""
    seconds: float = 0.0
    #: Who ran it, so that redaction knows what to remove.
    user: str = ""
    home: str = ""
    #: Whether host names, user names and home paths have been replaced.
    redacted: bool = False
    plan: Plan = field(default_factory=Plan)
    stack: Stack = field(default_factory=Stack)
    #: One for each id. With several pairs, the worst result of any.
    cells: list[Cell] = []
    #: Most severe first.
    findings: list[Finding] = []
    #: Null where nothing that was tried works.
    recommendation: Recommendation | None = None
    #: Null unless the plan asks for the guard, or the site preloads it.
    guard: Guard | None = None
    workarounds: list[Workaround] = []
    site_mpi: SiteMpi | None = None
    #: For each cause that fails MPI's cells, one of them again over the transport `ucp`.
    without_mpi: list[Cell] = []
    #: Empty unless srun started the run.
    srun: list[SrunStart] = []
    #: Failing cells that the plan accepts, by id, with its reason.
    known_failures: dict[str, str] = {}
    #: What the preset would have run but could not, a sentence each.
    not_tested: list[str] = []
    pairs: list[Pair] = []
    host_results: list[HostResult] = []

    @property
    def verified_variables(self) -> Variables:
        """The only settings that any format may offer. Empty where there are none."""
        change = (
            self.recommendation.variables
            if self.recommendation and self.recommendation.verified
            else {}
        )
        return {} if find_test_aids(change) else change

    @property
    def verified_guard(self) -> Recommendation | None:
        """What goes with the guard, where any format may offer it."""
        fix = self.guard.fix if self.guard and self.guard.outcome == "proved" else None
        return fix if fix and fix.verified and not find_test_aids(fix.variables) else None

    def on_nixls_own_ucx(self, cell: Cell) -> bool:
        return any(host.ucx_for(cell.transport).origin == "nixl" for host in self.stack.hosts)


class Checkup(Struct, kw_only=True):
    status: Status
    #: One sentence: why the status is what it is.
    summary: str
    #: Most severe first.
    findings: list[Finding]
    host: Host
