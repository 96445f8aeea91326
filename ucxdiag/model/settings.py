"""Changes to the site's environment, and what became of the settings that it already had."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

#: Variables to change; None removes one.
Change: TypeAlias = dict[str, str | None]
Standing: TypeAlias = Literal["needed", "obsolete", "ignored", "harmful", "untested"]
COMBINATIONS: tuple[Change, ...] = tuple(
    {"UCX_MEM_EVENTS": events, "UCX_MEMTYPE_CACHE": cache}
    for events in ("yes", "no")
    for cache in ("y", "n")
)
#: Brings the old misdetection back on any modern UCX, which shows that the matrix can see it.
CONTROL: Change = {"UCX_MEM_CUDA_HOOK_MODE": "reloc"}
#: Worth trying on any failure. The first has fewer side effects.
CACHE_OFF: Change = {"UCX_MEMTYPE_CACHE": "n"}
EVENTS_OFF: Change = {"UCX_MEM_EVENTS": "no"}
#: A pass counts as a cure only where luck would give the same counts at most this often.
SIGNIFICANCE = 0.002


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

    def count(self, changed: bool, *, failed: bool) -> None:
        if changed:
            self.runs, self.failures = self.runs + 1, self.failures + failed
        else:
            self.baseline_runs += 1
            self.baseline_failures += failed

    def evidence(self, candidate: str, baseline: str) -> str:
        return (
            f"In confirmation runs, shuffled together, {candidate} failed {self.failures} of "
            f"{self.runs} and {baseline} {self.baseline_failures} of {self.baseline_runs} "
            f"(Fisher's exact test: p = {self.p_value:.2g}; {SIGNIFICANCE} or less is needed)."
        )


class Recommendation(Struct, kw_only=True):
    """The smallest change that cured the site's failures. Empty where nothing needs to change."""

    set: dict[str, str] = {}
    unset: list[str] = []
    #: Whether fresh processes ran with exactly this change.
    verified: bool
    #: Why each variable is there, as one sentence by name.
    reasons: dict[str, str] = {}
    #: Ids of the site's failing cells that the change cures, and of those that it does not.
    fixes: list[str] = []
    remaining: list[str] = []
    #: Bandwidth with the change over bandwidth without it, where both were measured.
    bandwidth_ratio: float | None = None

    @property
    def change(self) -> Change:
        return {**self.set, **dict.fromkeys(self.unset)}


def verified_fix(change: Change, reasons: dict[str, str]) -> Recommendation:
    return Recommendation(
        set={name: value for name, value in change.items() if value is not None},
        unset=[name for name, value in change.items() if value is None],
        verified=True,
        reasons=reasons,
    )


def describe(change: Mapping[str, str | None]) -> str:
    """A change in words: `UCX_MEMTYPE_CACHE=n, UCX_TLS unset`."""
    words = (
        f"{name} unset" if value is None else f"{name}={value}" for name, value in change.items()
    )
    return ", ".join(words) or "the site's settings"


def applied(environment: Mapping[str, str], change: Mapping[str, str | None]) -> dict[str, str]:
    """A copy of an environment with a change made."""
    return {name: value for name, value in {**environment, **change}.items() if value is not None}
