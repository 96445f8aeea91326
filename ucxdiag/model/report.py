"""The report: everything that one run of the matrix observed and concluded."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct, field

from ucxdiag.model.adapters import Adapter
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.gpus import HostGpu, Link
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
    """The result of trying the guard in place of the part of the fix that turns UCX's cache off."""

    #: "proved" if it cures all that the fix cures and breaks nothing. "stood-aside" and "no-cure"
    #: both mean that it cured nothing, with and without a message of its own. "in-use" means that
    #: the site preloads it already.
    outcome: GuardOutcome
    #: The outcome and its reason, in words.
    summary: str
    #: The library's path. There are several if the hosts differ.
    paths: list[str] = []
    #: None unless the guard was proved. Its variables are those that are needed besides the guard.
    fix: Recommendation | None = None


class SiteMpi(Struct, kw_only=True):
    """The result on MPI's default path, which MPI chooses when nothing forces it to use UCX."""

    #: "UCX", "Open MPI's ob1" or "MPICH's shared memory"; "unknown" if MPI did not start.
    path: str
    uses_ucx: bool | None
    #: If the pairs of a sweep differ, the one that this is about: " within gpu002". Else empty.
    where: str = ""
    #: Whether GPU transfers work on that path; None if none could be tested.
    works: bool | None
    #: Whether the recommendation cures these jobs, on this path or by moving them to UCX.
    cured_by_fix: bool = False
    #: Transfers that did not go through UCX. They say nothing of UCX, so they are kept apart.
    cells: list[Cell] = []
    #: The timed ones among those again, with none of the site's variables.
    bare_cells: list[Cell] = []


class SrunStart(Struct, kw_only=True):
    """One try at running MPI's default path on a pair of ranks as real srun steps."""

    #: What `srun --mpi` was given.
    plugin: str
    #: The pair that ran it, as a phrase: " within gpu002".
    where: str = ""
    #: Whether `plugin` is the plug-in with which ucxdiag itself was started.
    own: bool = False
    #: Whether MPI starts; None if srun started no step.
    starts: bool | None = None
    cells: list[Cell] = []


class Pair(Struct, kw_only=True):
    """Two ranks that ran cells together, in a run with more than two."""

    ranks: tuple[int, int]
    hosts: tuple[str, str]
    #: Whether it was formed to find out which side of a failing pair is at fault.
    cross_check: bool = False
    cells: list[Cell] = []


class GpuPair(Pair, kw_only=True):
    """Two GPUs between which plain memory was timed. It has one cell, with the site's settings."""

    #: The number of each GPU on its host, as in the report's `gpus`.
    numbers: tuple[int, int]
    #: The name of the GPUs' model.
    model: str = ""
    #: None between hosts, and where NVML cannot tell.
    link: Link | None = None
    cells: Annotated[list[Cell], Meta(min_length=1, max_length=1)]
    #: If it is far slower than the fastest pair like it, that one's bandwidth in GB/s.
    usual_bandwidth: float | None = None

    @property
    def cell(self) -> Cell:
        """Its one cell."""
        return self.cells[0]

    @property
    def ends(self) -> list[tuple[str, int]]:
        """The host and the number of each GPU."""
        return list(zip(self.hosts, self.numbers, strict=True))

    @property
    def is_within_host(self) -> bool:
        """Whether one host has both GPUs."""
        return self.hosts[0] == self.hosts[1]

    @property
    def name(self) -> str:
        """A phrase such as "GPUs 2 and 6 of gpu001"."""
        if self.is_within_host:
            return f"GPUs {self.numbers[0]} and {self.numbers[1]} of {self.hosts[0]}"
        return " and ".join(f"GPU {number} of {host}" for host, number in self.ends)

    @property
    def has_run(self) -> bool:
        """Whether it has a result. A GPU that other jobs had filled gives none."""
        return not (self.cell.found_gpu_full or self.cell.verdict == "skipped")

    @property
    def is_slow(self) -> bool:
        """Whether its data arrives, but by a slow route or far more slowly than in other pairs."""
        return self.cell.has_slow_route or bool(self.usual_bandwidth and not self.cell.failed)


class HostResult(Struct, kw_only=True):
    """The result for one host, in a run with more than two ranks."""

    name: str
    status: Status
    #: It is "lost" if one of the host's ranks died or stalled.
    state: Literal["tested", "untested", "lost"] = "tested"
    #: The ids of the site's cells that fail because of this host, with their verdicts.
    failures: dict[str, str] = {}
    #: A phrase for each way in which it differs from most hosts: "UCX 1.9.0 (others: 1.22.0)".
    differences: list[str] = []


class Baseline(Struct, kw_only=True):
    """How a run compares with the earlier report that `--baseline` named."""

    path: str
    #: When the baseline's run started.
    started: str
    #: The status that this run would have had without a baseline.
    status: Status
    #: What got worse, or that nothing did.
    summary: str
    #: The positions of the findings that the baseline has too, which do not count.
    accepted_findings: list[int] = []


class NextStep(Struct, kw_only=True):
    """The one thing that the reader of a report should do next."""

    #: The most urgent step that applies, which every page shows as "Next".
    kind: Literal[
        "drain-hosts",
        "follow-finding",
        "preload-guard",
        "apply-fix",
        "resume",
        "compare-with-baseline",
        "keep-report",
        "run-doctor",
    ]
    #: For "drain-hosts": the hosts to drain.
    hosts: list[str] = []
    #: For "follow-finding": the finding's position in the report, since several may share an id.
    finding_index: int | None = None
    #: For "preload-guard" and "apply-fix": how the change reaches jobs. That is a module file, the
    #: programs' own environment, or `ucxdiag guard --` in front of each rank.
    via: Literal["module", "environment", "guard-command"] | None = None


class Report(Struct, kw_only=True):
    """Everything that one run of the matrix observed and concluded."""

    schema_version: int = SCHEMA_VERSION
    status: Status
    #: False while cells remain, and after an interruption.
    complete: bool
    emulated: bool
    #: Why the status is what it is.
    summary: str = ""
    #: None in a file that was saved during a run, or by a release that lacks this field.
    next_step: NextStep | None = None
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
    #: Rank 0's variables for UCX, for MPI and the libraries beside it, and for GPU allocators.
    variables: dict[str, str] = {}
    #: With a baseline, `status` says whether anything is worse than in that.
    baseline: Baseline | None = None
    #: One cell for each id. With several pairs, it holds the worst result of any pair.
    cells: list[Cell] = []
    #: Most severe first.
    findings: list[Finding] = []
    #: None if nothing that was tried works.
    recommendation: Recommendation | None = None
    #: None unless the plan asks for the guard, or the site preloads it.
    guard: Guard | None = None
    #: Each of the site's own settings, and whether it is still needed.
    workarounds: list[Workaround] = []
    site_mpi: SiteMpi | None = None
    #: For each cause that fails MPI's cells, one of those cells again over the transport `ucp`.
    without_mpi: list[Cell] = []
    #: Each port of each host's RDMA adapters.
    adapters: list[Adapter] = []
    #: Empty unless srun started the run.
    srun: list[SrunStart] = []
    #: The ids of the failing cells that the plan or the baseline accepts, with the reasons.
    known_failures: dict[str, str] = {}
    #: A sentence for each thing that the preset would have run but could not.
    not_tested: list[str] = []
    #: With more than two ranks, the results of each pair.
    pairs: list[Pair] = []
    host_results: list[HostResult] = []
    #: Every GPU of every host, and the pairs of them that were timed where a host has several.
    gpus: list[HostGpu] = []
    gpu_pairs: list[GpuPair] = []

    @property
    def cells_with_gpu_pairs(self) -> list[Cell]:
        """Its `cells`, followed by the cell of each pair of GPUs."""
        return [*self.cells, *(pair.cell for pair in self.gpu_pairs)]

    @property
    def effective_status(self) -> Status:
        """The status to act on: an unfinished run is never ok, whatever its file says."""
        return "unknown" if self.status == "ok" and not self.complete else self.status

    @property
    def own_status(self) -> Status:
        """The status of the stack itself, whatever a baseline accepts."""
        return self.baseline.status if self.baseline else self.status

    @property
    def open_findings(self) -> list[Finding]:
        """The findings that decide the status: those above a note that no baseline accepts."""
        accepted = self.baseline.accepted_findings if self.baseline else []
        return [
            finding
            for index, finding in enumerate(self.findings)
            if finding.severity != "info" and index not in accepted
        ]

    @property
    def values_in_force(self) -> dict[str, str]:
        """The value that each of the site's settings had in the run, be it from a ucx.conf."""
        ucx = {one.name: one.value for one in self.stack.ucx.settings if not one.shipped}
        return ucx | self.stack.mpi.settings | self.variables

    @property
    def verified_variables(self) -> Variables:
        """The recommended variables if they were verified and are safe to offer, or else none."""
        fix = self.recommendation
        return fix.variables if fix and _is_safe_to_offer(fix) else {}

    @property
    def verified_guard(self) -> Recommendation | None:
        """The recommendation that goes with the guard, if that was proved and is safe to offer."""
        fix = self.guard.fix if self.guard and self.guard.outcome == "proved" else None
        return fix if fix and _is_safe_to_offer(fix) else None

    def on_nixls_own_ucx(self, cell: Cell) -> bool:
        """Whether the cell ran on the UCX inside NIXL's wheel, and not on the site's."""
        return any(host.ucx_for(cell.transport).origin == "nixl" for host in self.stack.hosts)


def _is_safe_to_offer(fix: Recommendation) -> bool:
    return fix.verified and not find_test_aids(fix.variables)


class Checkup(Struct, kw_only=True):
    """What `doctor` found on one host."""

    status: Status
    #: One sentence that says why the status is what it is.
    summary: str
    #: What to do about it, in a sentence or two.
    next_step: str
    #: Most severe first.
    findings: list[Finding]
    host: Host
