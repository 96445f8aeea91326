"""What `try` and `imports` observed, and what they concluded."""

from collections import Counter
from typing import Generic, Literal, TypeAlias, TypeVar

from msgspec import Struct

from ucxdiag.model.finding import NAMING_NO_CAUSE, Finding
from ucxdiag.model.report import GuardOutcome
from ucxdiag.model.settings import Change, Confirmation, Recommendation, Variables
from ucxdiag.model.watch import NamedBuffer, Race, RankStack
from ucxdiag.text import signal_name

ImportFault: TypeAlias = Literal[
    "import-crash", "import-error", "import-hang", "exit-crash", "exit-hang"
]
#: How the runs under one change of settings compare with those of the unchanged command.
Effect: TypeAlias = Literal[
    "overridden",  # They failed, but the change did not reach UCX.
    "same-failure",
    "other-failure",
    "confirmed",  # This and the next two are the verdicts of confirmation runs.
    "refuted",
    "inconclusive",
    "unconfirmed",  # They passed where the unchanged command fails, and were not tested further.
    "both-pass",
]
#: What `try` tells the user to do.
Remedy: TypeAlias = Literal["change-nothing", "settings", "guard", "none-found"]

_Failure = TypeVar("_Failure")


def is_guess(finding: Finding) -> bool:
    """Whether a finding names no cause, and had next to no evidence."""
    return finding.id in NAMING_NO_CAUSE and finding.confidence == "low"


def names_a_cause(finding: Finding) -> bool:
    """Whether a finding gives a particular cause that could make a run fail."""
    return finding.id not in NAMING_NO_CAUSE and finding.severity == "critical"


def _describe_status(status: int | None) -> str:
    if status is None:
        return "timeout"
    return f"exit status {status}" if status >= 0 else signal_name(-status)


class Ending(Struct, frozen=True, kw_only=True):
    """How one process ended."""

    #: The exit status. It is negative for a signal, and None if the process timed out.
    status: int | None
    seconds: float

    @property
    def timed_out(self) -> bool:
        """Whether the process was stopped at the timeout."""
        return self.status is None

    def __str__(self) -> str:
        return _describe_status(self.status)


class RunFailure(Struct, frozen=True):
    """How a run of the user's command failed. Runs that failed alike have equal values."""

    #: In all but the first, the command itself exited with 0, as wrapper scripts often do.
    kind: Literal["command-failed", "process-died", "process-failed", "output-matched"]
    #: The command's `Ending.status`.
    status: int | None = 0
    #: For "process-failed", the exit status of the process that failed.
    process_status: int = 0

    @property
    def timed_out(self) -> bool:
        """Whether the command was stopped at the timeout."""
        return self.status is None

    def __str__(self) -> str:
        return {
            "command-failed": _describe_status(self.status),
            "process-died": "exit status 0, but a process died",
            "process-failed": f"exit status 0, but a process exited with {self.process_status}",
            "output-matched": "output matches --fail-on",
        }[self.kind]


class ImportFailure(Struct, frozen=True):
    """How an interpreter failed. Interpreters that failed alike have equal values."""

    fault: ImportFault
    #: The module that was being imported. It is None for a fault at exit.
    module: str | None
    #: For a crash, the interpreter's `Ending.status`.
    status: int | None = None

    @property
    def is_crash(self) -> bool:
        """Whether the interpreter died, during an import or at exit."""
        return self.fault in ("import-crash", "exit-crash")

    @property
    def is_hang(self) -> bool:
        """Whether the interpreter hung, during an import or at exit."""
        return self.fault in ("import-hang", "exit-hang")

    def __str__(self) -> str:
        moment = f"at import of {self.module}" if self.module else "at exit"
        if self.is_crash:
            return f"crash {moment} ({_describe_status(self.status)})"
        return f"hang {moment}" if self.is_hang else f"exception {moment}"


class Tally(Struct, Generic[_Failure], kw_only=True):
    """The counts for one variant of an experiment, including its confirmation runs."""

    runs: int = 0
    failures: int = 0
    #: How many runs failed in each way.
    endings: dict[_Failure, int] = {}
    confirmation: Confirmation | None = None

    def count(self, failure: _Failure | None) -> None:
        """Count one run, given how it failed or None if it passed."""
        self.runs += 1
        if failure is not None:
            self.failures += 1
            self.endings[failure] = self.endings.get(failure, 0) + 1

    @property
    def rate(self) -> float:
        """The fraction of the runs that failed."""
        return self.failures / self.runs if self.runs else 0.0

    @property
    def usual_ending(self) -> _Failure:
        """The commonest way in which the runs failed. At least one must have."""
        return Counter(self.endings).most_common(1)[0][0]

    @property
    def score(self) -> str:
        """The failures as a phrase, such as "2 of 6 runs"."""
        return f"{self.failures} of {self.runs} {'run' if self.runs == 1 else 'runs'}"


class SettingsTally(Tally[RunFailure], kw_only=True):
    """The runs of the user's command under one change of settings."""

    change: Change
    #: The variables that make the change, with the guard in LD_PRELOAD. None stands for unset.
    settings: Variables
    #: Why its first failure happened, the likeliest cause first.
    findings: list[Finding] = []
    #: Whether that run left nothing to quote for the first finding.
    silent: bool = False
    #: A sentence for each of the settings that some rank's UCX did not get.
    overridden: list[str] = []
    #: How long UCX took to find the type of a host buffer, timed inside a rank.
    detection_ns: int | None = None
    #: How many of its runs sent much GPU data by a slow route.
    slow_runs: int = 0
    #: The point-to-point layers that Open MPI selected in the confirmation runs.
    pmls: set[str] = set()

    @property
    def ever_times_out(self) -> bool:
        """Whether any run timed out."""
        return any(failure.timed_out for failure in self.endings)

    @property
    def only_times_out(self) -> bool:
        """Whether some runs failed, and all of those timed out."""
        return bool(self.endings) and all(failure.timed_out for failure in self.endings)

    def fails_like(self, other: "SettingsTally") -> bool:
        """Whether both have failed, and nothing tells their failures apart."""
        if not (self.failures and other.failures) or self.ever_times_out != other.ever_times_out:
            return False
        if is_guess(self.findings[0]):
            return not self.endings.keys().isdisjoint(other.endings)
        return self.findings[0].id == other.findings[0].id

    def compare_with(self, baseline: "SettingsTally") -> Effect:
        """Return what this tally's change did, given the tally of the unchanged command."""
        if self.failures:
            if self.overridden:
                return "overridden"
            alike = self.fails_like(baseline) and self.endings.keys() <= baseline.endings.keys()
            return "same-failure" if alike else "other-failure"
        if self.confirmation:
            return self.confirmation.verdict
        return "unconfirmed" if baseline.failures else "both-pass"


class GuardTrial(Struct, kw_only=True):
    """What `try --guard` found. The guard is an alternative to the recommendation."""

    verified: bool
    #: One of the outcomes that `matrix --guard` has.
    outcome: GuardOutcome
    summary: str
    #: What goes in front of LD_PRELOAD, and the other changes that the guard was tried with.
    library: str
    settings: Variables = {}


class Trial(Struct, kw_only=True):
    """The result of `try`."""

    command: list[str]
    summary: str
    findings: list[Finding]
    #: None where no cure was confirmed, and empty where the command passes unchanged.
    recommendation: Recommendation | None
    #: The unchanged command comes first.
    runs: list[SettingsTally]
    buffers: list[NamedBuffer] = []
    races: list[Race] = []
    #: Where each rank was, if the unchanged command hangs.
    stacks: list[RankStack] = []
    #: None without --guard.
    guard: GuardTrial | None = None

    @property
    def guard_is_verified(self) -> bool:
        """Whether the guard was tried and cures the command."""
        return bool(self.guard and self.guard.verified)

    @property
    def remedy(self) -> Remedy:
        """What the user should do. Settings that cure the command come before the guard."""
        if self.recommendation:
            return "settings" if self.recommendation.variables else "change-nothing"
        return "guard" if self.guard_is_verified else "none-found"

    def find_detection_ns(self, change: Change) -> int | None:
        """Return how long UCX took to find a host buffer's type under a change, if it was timed."""
        return next((tally.detection_ns for tally in self.runs if tally.change == change), None)


class OrderTally(Tally[ImportFailure], kw_only=True):
    """The runs that imported some modules in one order."""

    modules: tuple[str, ...]

    @property
    def statement(self) -> str:
        """The Python statement that imports the modules in this order."""
        return f"import {', '.join(self.modules)}"

    @property
    def faults(self) -> Counter[ImportFault]:
        """How many runs had each kind of fault."""
        return Counter(failure.fault for failure in Counter(self.endings).elements())

    @property
    def hangs(self) -> int:
        """How many runs hung."""
        return sum(count for failure, count in self.endings.items() if failure.is_hang)


class LibraryCopy(Struct, frozen=True, kw_only=True):
    """One file of a shared library that an interpreter loaded."""

    path: str
    #: The part of the file's name after `.so`, which may be empty.
    version: str
    #: The module whose import loaded it; null where it was loaded before the first.
    module: str | None


class DuplicateLibrary(Struct, kw_only=True):
    """Different builds of one library in one process."""

    name: str
    copies: list[LibraryCopy]


class ImportTrial(Struct, kw_only=True):
    """The result of `imports`."""

    summary: str
    findings: list[Finding]
    #: An order that confirmation runs showed to avoid a failure.
    safe_order: tuple[str, ...] | None
    #: False where there were too many modules to try every order.
    every_order: bool
    runs: list[OrderTally]
    duplicates: list[DuplicateLibrary]
