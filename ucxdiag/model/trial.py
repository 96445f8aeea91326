"""What `try` and `imports` observed, and what they concluded."""

from collections import Counter
from typing import Literal, TypeAlias

from msgspec import Struct

from ucxdiag.model.finding import Finding
from ucxdiag.model.report import GuardOutcome
from ucxdiag.model.settings import Confirmation, Recommendation, Variables
from ucxdiag.model.watch import NamedBuffer, RankStack
from ucxdiag.text import signal_name

#: Readings of a log that name no particular cause.
VAGUE = ("not-ucx", "unrecognised-failure", "no-fault")
ImportFault: TypeAlias = Literal[
    "import-crash", "import-error", "import-hang", "exit-crash", "exit-hang"
]


def is_guess(reading: Finding) -> bool:
    """Whether a log gave next to nothing to go on."""
    return reading.id in VAGUE and reading.confidence == "low"


class Ending(Struct, frozen=True, kw_only=True):
    """How one process ended."""

    #: Negative for a signal; null where it was stopped at the timeout.
    status: int | None
    seconds: float

    def __str__(self) -> str:
        if self.status is None:
            return "timeout"
        if self.status >= 0:
            return f"exit status {self.status}"
        return signal_name(-self.status)


class Tally(Struct, kw_only=True):
    """The runs of one thing, confirmation runs included."""

    runs: int = 0
    failures: int = 0
    #: How the failures ended, in words, with a count of each.
    endings: dict[str, int] = {}
    confirmation: Confirmation | None = None

    def count(self, failure: str | None) -> None:
        self.runs += 1
        if failure is not None:
            self.failures += 1
            self.endings[failure] = self.endings.get(failure, 0) + 1

    @property
    def rate(self) -> float:
        return self.failures / self.runs if self.runs else 0.0

    @property
    def usual_ending(self) -> str:
        return Counter(self.endings).most_common(1)[0][0]

    @property
    def score(self) -> str:
        return f"{self.failures} of {self.runs} {'run' if self.runs == 1 else 'runs'}"


class SettingsTally(Tally, kw_only=True):
    """The user's command under one change of settings."""

    #: Empty for the command as it is; null stands for unset.
    settings: Variables
    #: The exit status behind each of `endings`; null where it was stopped at the timeout.
    statuses: dict[str, int | None] = {}
    #: What the output of its first failure points to, most likely first.
    findings: list[Finding] = []
    #: Whether that output had no line to quote for the first finding.
    silent: bool = False
    #: Each of its settings that some rank's UCX did not get, in words.
    overridden: list[str] = []
    #: What UCX took to find the type of a host buffer, timed inside a rank.
    detection_ns: int | None = None

    @property
    def ever_times_out(self) -> bool:
        return None in self.statuses.values()

    @property
    def usually_times_out(self) -> bool:
        return self.statuses[self.usual_ending] is None

    @property
    def only_times_out(self) -> bool:
        return set(self.statuses.values()) == {None}

    def fails_like(self, other: "SettingsTally") -> bool:
        """Whether both failed, and nothing tells their failures apart."""
        if not (self.failures and other.failures):
            return False
        reading = self.findings[0]
        hang_in_one = self.ever_times_out != other.ever_times_out
        if is_guess(reading):
            return not hang_in_one and not self.endings.keys().isdisjoint(other.endings)
        return not hang_in_one and reading.id == other.findings[0].id


class GuardTrial(Struct, kw_only=True):
    """What `try --guard` found. The guard is an alternative to the recommendation."""

    verified: bool
    #: One of the outcomes that `matrix --guard` has.
    outcome: GuardOutcome
    summary: str
    #: What goes in front of LD_PRELOAD, and the other changes that it needs.
    library: str
    settings: Variables = {}


class Trial(Struct, kw_only=True):
    command: list[str]
    summary: str
    findings: list[Finding]
    recommendation: Recommendation | None
    #: The command as it is comes first.
    runs: list[SettingsTally]
    buffers: list[NamedBuffer] = []
    #: Where each rank was, if the command hangs as it is.
    stacks: list[RankStack] = []
    #: Null without --guard.
    guard: GuardTrial | None = None


class OrderTally(Tally, kw_only=True):
    """Some modules imported in one order."""

    modules: tuple[str, ...]
    faults: dict[ImportFault, int] = {}


class LibraryCopy(Struct, frozen=True, kw_only=True):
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
    summary: str
    findings: list[Finding]
    #: An order that confirmation runs showed to avoid a failure.
    safe_order: tuple[str, ...] | None
    #: False where there were too many modules to try every order.
    every_order: bool
    runs: list[OrderTally]
    duplicates: list[DuplicateLibrary]
