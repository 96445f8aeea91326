"""Changes to the site's environment, and what became of the settings that it already had."""

import re
from collections.abc import Mapping
from math import inf
from typing import Literal, TypeAlias

from msgspec import Struct

#: Environment variables to set, by name. A value of None unsets the variable.
Variables: TypeAlias = dict[str, str | None]
#: How a report writes `Change.guard` among a cell's variables. No library path appears there,
#: because each host has its own and cell ids must be the same everywhere.
_GUARD_KEY, _GUARD_ON = "guard", "preloaded"


class Change(Struct, frozen=True):
    """A change to the environment that a job runs in. An empty one leaves the site's as it is."""

    variables: Variables = {}
    #: True preloads the guard, False removes a guard that the site preloads, None does neither.
    guard: bool | None = None

    def __bool__(self) -> bool:
        return bool(self.variables) or self.guard is not None

    def __hash__(self) -> int:
        return hash((frozenset(self.variables.items()), self.guard))

    def __or__(self, other: "Change") -> "Change":
        """Return both changes as one. Where they disagree, `other` wins."""
        guard = self.guard if other.guard is None else other.guard
        return Change(self.variables | other.variables, guard)

    def includes(self, other: "Change") -> bool:
        """Whether this change does everything that `other` does."""
        return self | other == self

    def without(self, *names: str) -> "Change":
        """Return the same change, except that it leaves these variables alone."""
        kept = {name: value for name, value in self.variables.items() if name not in names}
        return Change(kept, self.guard)

    def as_settings(self) -> Variables:
        """Return the change in the form in which a report saves a cell's `settings`."""
        if self.guard is None:
            return dict(self.variables)
        return {**self.variables, _GUARD_KEY: _GUARD_ON if self.guard else None}

    @classmethod
    def from_settings(cls, settings: Variables) -> "Change":
        """Return the change that a cell's saved `settings` stand for."""
        if settings.get(_GUARD_KEY, "") not in (_GUARD_ON, None):
            return cls(settings)
        return cls(settings, guard=settings[_GUARD_KEY] == _GUARD_ON).without(_GUARD_KEY)


#: What the audit concluded about one of the site's own settings.
Standing: TypeAlias = Literal["needed", "obsolete", "ignored", "harmful", "untested"]
#: UCX's memory events and its memory type cache, each on and off.
COMBINATIONS = tuple(
    Change({"UCX_MEM_EVENTS": events, "UCX_MEMTYPE_CACHE": cache})
    for events in ("yes", "no")
    for cache in ("y", "n")
)
CACHE_AND_EVENTS_ON = COMBINATIONS[0]
#: The positive control. It makes any modern UCX miss buffers, to show that the matrix can see it.
CONTROL = Change({"UCX_MEM_CUDA_HOOK_MODE": "reloc"})
#: These two are worth trying on any failure. The first has fewer side effects.
CACHE_OFF = Change({"UCX_MEMTYPE_CACHE": "n"})
EVENTS_OFF = Change({"UCX_MEM_EVENTS": "no"})
#: A pass counts as a cure only where luck would give the same counts at most this often.
SIGNIFICANCE = 0.002
#: A fix that slows other jobs by no more than this factor may be the default for all of them.
MAX_CHEAP_SLOWDOWN = 1.2
#: Bandwidths that differ by more than this factor are timed again until the difference is sure.
#: A smaller difference may rest on one run of each, and decides nothing.
DOUBTFUL_SLOWDOWN = 2
#: A bandwidth is only said to have fallen if it is lower by more than this share. Runs differ more
#: from each other than the rounds of one run do: on an H200, 40 runs gave from 155 to 190 GB/s.
BANDWIDTH_NOISE = 0.25

#: MPICH's switches that make ranks on one host look remote, under each prefix that it reads.
#: They exist for MPI's own tests, and give programs a wrong local rank. Intel's only slows them.
_TEST_AID = re.compile(
    r"(MPIR_CVAR|MPIR_PARAM|MPICH)_(NO_?LOCAL|(ODD_EVEN|NUM)_CLIQUES|EVEN_ODD_CLIQUES|CLIQUES_BY_BLOCK)"
    "|MVP_NOLOCAL|I_MPI_FABRICS"
)


class Workaround(Struct, kw_only=True):
    """One of the site's own settings, judged by running without it."""

    name: str
    value: str
    #: "environment", or the path of a ucx.conf.
    source: str
    standing: Standing
    reason: str


class Confirmation(Struct, kw_only=True):
    """Fresh runs of a candidate cure and of what it should cure, shuffled together."""

    verdict: Literal["confirmed", "refuted", "inconclusive"] = "inconclusive"
    runs: int = 0
    failures: int = 0
    baseline_runs: int = 0
    baseline_failures: int = 0
    #: Fisher's exact test, one-sided.
    p_value: float = 1.0
    #: Where inconclusive: a `--repeat` that would probably settle it.
    repeat_needed: int | None = None
    #: Whether it is confirmed by seeing the change remove the cause, and not by the p-value.
    witnessed: bool = False

    def count(self, changed: bool, *, failed: bool) -> None:
        """Count one run, made with the candidate change or without it."""
        if changed:
            self.runs += 1
            self.failures += failed
        else:
            self.baseline_runs += 1
            self.baseline_failures += failed

    def evidence(self, candidate: str, baseline: str) -> str:
        """Return the counts and their test as sentences. The arguments name the two sides."""
        counts = (
            f"In confirmation runs, shuffled together, {candidate} failed {self.failures} of "
            f"{self.runs} and {baseline} {self.baseline_failures} of {self.baseline_runs}"
        )
        if self.witnessed:
            return f"{counts}. UCX was seen to miss a buffer in each failure, and in no pass."
        test = f"Fisher's exact test: p = {self.p_value:.2g}; {SIGNIFICANCE} or less is needed"
        return f"{counts} ({test})."


class Latency(Struct, kw_only=True):
    """Half a round trip of an 8-byte host message, with the site's settings and with a change."""

    site_ns: int
    fix_ns: int
    #: What carried it with the change: "UCX", "Open MPI's ob1".
    path: str
    #: Whether the timed loop was Python's, whose own time hides a cost of a microsecond or two.
    in_python: bool = False
    #: The least and the greatest ratio that the runs allow, apart from outliers.
    ratio_range: tuple[float, float] | None = None

    @property
    def is_clear(self) -> bool:
        """Whether the runs agree on which side of the limit for a cheap fix the ratio lies."""
        low, high = self.ratio_range or (self.ratio, self.ratio)
        return not low <= MAX_CHEAP_SLOWDOWN < high

    @property
    def ratio(self) -> float:
        """How many times as long a message takes with the change."""
        return round(self.fix_ns / self.site_ns, 2)


class Recommendation(Struct, kw_only=True):
    """The smallest change that cured the site's failures. Empty where nothing needs to change."""

    set: dict[str, str] = {}
    unset: list[str] = []
    #: Whether the failures recurred without it and stopped with it, in interleaved fresh runs.
    verified: bool
    #: Why each variable is there, as one sentence by name.
    reasons: dict[str, str] = {}
    #: Ids of the site's failing cells that the change cures, and of those that it does not.
    fixes: list[str] = []
    remaining: list[str] = []
    #: Ids of the site's cells that it speeds up, and of those that have a slow route with it.
    sped_up: list[str] = []
    still_slow: list[str] = []
    #: Bandwidth with the change over bandwidth without it, where both were measured.
    bandwidth_ratio: float | None = None
    #: Small host messages' time with the change over their time without; null if not measured.
    latency_ratio: float | None = None
    latency: Latency | None = None
    #: Who should get it: every job, or only those that it cures, through an opt-in module.
    scope: Literal["site", "affected-jobs"] = "site"
    #: The variables without which only edge allocators would fail.
    edge_only: list[str] = []
    #: The runs that verified it, added up.
    confirmation: Confirmation | None = None

    @property
    def is_cheap(self) -> bool:
        """Whether it is known to cost little enough for jobs that do not need it."""
        in_doubt = self.latency and (self.latency.in_python or not self.latency.is_clear)
        adds_little = (self.latency_ratio or inf) <= MAX_CHEAP_SLOWDOWN
        return adds_little and not (in_doubt or self.lowers_bandwidth)

    @property
    def lowers_bandwidth(self) -> bool:
        """Whether it was measured to lower the bandwidth so much that it is not cheap."""
        return (self.bandwidth_ratio or 1) * DOUBTFUL_SLOWDOWN <= 1

    @property
    def variables(self) -> Variables:
        """The variables to set and to unset, in one dictionary."""
        return {**self.set, **dict.fromkeys(self.unset)}

    @property
    def change(self) -> Change:
        """The same variables as a change to run cells with."""
        return Change(self.variables)


def find_test_aids(variables: Mapping[str, str | None]) -> list[str]:
    """Return the names of those variables that are only for tests, and are never recommended."""
    return [name for name, value in variables.items() if value and _TEST_AID.fullmatch(name)]


def make_verified_fix(variables: Variables, reasons: dict[str, str]) -> Recommendation:
    """Return the recommendation of variables that the search has verified."""
    return Recommendation(
        set={name: value for name, value in variables.items() if value is not None},
        unset=[name for name, value in variables.items() if value is None],
        verified=True,
        reasons=reasons,
    )


def describe_variables(variables: Mapping[str, str | None]) -> str:
    """Return variables as a phrase: `UCX_MEMTYPE_CACHE=n, UCX_TLS unset`."""
    words = (
        f"{name} unset" if value is None else f"{name}={value}" for name, value in variables.items()
    )
    return ", ".join(words) or "the site's settings"


def apply_variables(
    environment: Mapping[str, str], variables: Mapping[str, str | None]
) -> dict[str, str]:
    """Return a copy of an environment with these variables set or unset."""
    merged = {**environment, **variables}
    return {name: value for name, value in merged.items() if value is not None}


#: The options with which PyTorch's memory cannot be shared by CUDA IPC, and what undoes each.
PYTORCH_OPTIONS = {
    r"expandable_segments *: *True": "expandable_segments:False",
    r"backend *: *cudaMallocAsync": "backend:native",
}


def use_plain_pytorch_memory(variables: Mapping[str, str]) -> Change:
    """Return the change that makes PyTorch allocate with cudaMalloc. It is empty if it does."""
    changed: Variables = {}
    for name, old in variables.items():
        value = old
        for pattern, replacement in PYTORCH_OPTIONS.items():
            value = re.sub(pattern, replacement, value)
        if value != old:
            changed[name] = value
    return Change(changed)
