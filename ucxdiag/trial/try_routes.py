"""How `try` cures a slow route in a command that passes. `matrix` uses the same search."""

import os
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from statistics import median

from msgspec.structs import replace

from ucxdiag.fix.candidates import REMEDIES, Fault, propose_changes
from ucxdiag.fix.search import Score, find_fix
from ucxdiag.fix.suspects import Suspects
from ucxdiag.inventory.host import take_inventory
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import (
    Change,
    Confirmation,
    describe_variables,
    make_verified_fix,
    use_plain_pytorch_memory,
)
from ucxdiag.model.trial import Trial
from ucxdiag.text import join_names
from ucxdiag.trial.own_settings import find_assignments, find_place, find_site_settings
from ucxdiag.trial.runs import Run
from ucxdiag.trial.try_findings import explain_how_to_apply
from ucxdiag.trial.workload import CountedRuns
from ucxdiag.watch.checks.slow_routes import LOOK_FOR_CURE, SLOW_PATH
from ucxdiag.watch.routes import add_up_routes
from ucxdiag.watch.traffic import list_traffic

#: A line counts as cured if this share of its slow data is seen on a route that is not slow.
_MIN_CURED_SHARE = 0.9
#: A change is no cure if its quickest run takes this many times as long as the slowest without it.
_MAX_SLOWDOWN = 1.2


def _count_gpu_bytes(run: Run) -> tuple[Counter[str], Counter[str]]:
    """Return the bytes of GPU data by line: on slow routes, and on the other known routes."""
    slow: Counter[str] = Counter()
    fast: Counter[str] = Counter()
    for row in add_up_routes(list_traffic(run.recording)):
        if row.memory != "host" and row.kind != "unknown":
            line = row.used_at[0] if row.used_at else "an unknown line"
            slow[line] += row.slow_bytes
            fast[line] += row.sent_bytes - row.slow_bytes
    return +slow, fast


class _RouteWorkload:
    """The command as the search's `Workload`. Each line with a slow route is a failure to cure."""

    allows_parallel_runs = False
    runs_per_side = 2

    def __init__(self, runs: CountedRuns) -> None:
        self._runs = runs
        self._slow, self._fast = _count_gpu_bytes(runs.get_runs(Change())[0])
        self._best_cured_lines: set[str] = set()

    def _find_cured_lines(self, run: Run) -> set[str]:
        """Return the lines that have become fast, or none if the run fails or slows any other."""
        slow, fast = _count_gpu_bytes(run)
        if run.failure or slow.keys() - self._slow.keys():
            return set()
        # A line may send less in one run than in another, so one that was all slow is also cured
        # if it is all fast.
        return {
            line
            for line, size in self._slow.items()
            if fast[line] - self._fast[line] >= _MIN_CURED_SHARE * size
            or (fast[line] and not slow[line] and not self._fast[line])
        }

    def list_cured_lines(self, change: Change) -> set[str]:
        """Return the lines that were fast in every run under a change."""
        return set.intersection(*map(self._find_cured_lines, self._runs.get_runs(change)))

    def list_slow_lines(self, change: Change) -> list[str]:
        """Return the lines that a change leaves slow."""
        return sorted(self._slow.keys() - self.list_cured_lines(change))

    async def helps(self, change: Change) -> bool:
        """Whether a change cures some line, and every line that the best change so far cures."""
        await self._runs.try_change(change)
        cured = self.list_cured_lines(change)
        self._best_cured_lines = max(self._best_cured_lines, cured, key=len)
        return bool(cured) and cured >= self._best_cured_lines

    def get_seconds(self, change: Change) -> list[float]:
        """Return the runs' times, without that of the very first, which warmed the caches."""
        runs = self._runs.get_runs(change)
        return [run.ending.seconds for run in (runs if change else runs[1:])]

    def _takes_longer(self, change: Change) -> bool:
        changed, unchanged = self.get_seconds(change), self.get_seconds(Change())
        is_timed = len(changed) > 1 and bool(unchanged)
        return is_timed and min(changed) > _MAX_SLOWDOWN * max(unchanged)

    async def score(self, change: Change) -> Score:
        """Return the lines that a change gives a better route, unless it makes the runs longer."""
        await self._runs.try_change(change)
        cured = set() if self._takes_longer(change) else self.list_cured_lines(change)
        left = sum(size for line, size in self._slow.items() if line not in cured)
        return Score(dict.fromkeys(sorted(cured)), (left,))

    async def rerun(self, change: Change, failure: Hashable, *, changed: bool) -> bool:
        """Make one confirmation run, and return whether the line was fast in it."""
        run = await self._runs.run_once(change if changed else Change())
        return failure in self._find_cured_lines(run)

    def saw_cause_removed(self, change: Change, failures: Collection[Hashable]) -> bool:
        """Whether the lines were slow in every run without the change, and in none with it."""
        unchanged = (_count_gpu_bytes(run)[0] for run in self._runs.get_runs(Change()))
        were_slow = all(slow.keys() >= set(failures) for slow in unchanged)
        return were_slow and self.list_cured_lines(change).issuperset(failures)

    def record_confirmation(self, change: Change, confirmation: Confirmation) -> None:
        """Keep the result of a change's confirmation runs in its tally."""
        self._runs.get_tally(change).confirmation = confirmation


async def cure_slow_route(runs: CountedRuns, slow: Finding, varied: Sequence[Change]) -> Trial:
    """Return the result for a command that passes, but sends GPU data by a slow route."""
    host = (await take_inventory(os.environ)).host
    assignments = find_assignments(runs.program.command)
    site = find_site_settings(host.ucx, os.environ, assignments)
    suspects, workload = Suspects(site.values(), [host]), _RouteWorkload(runs)
    cures = _list_cures(runs.get_runs(Change())[0], suspects.bare())
    fault = Fault(workload.helps, suspects.bare(), [*varied, *cures], is_failure=False)
    found = await find_fix(workload, partial(propose_changes, fault, suspects))

    summary = "It passes as it is, but sends GPU data by a slow route."
    advice = slow.next_step.removesuffix(LOOK_FOR_CURE).strip()
    trial = Trial(
        command=runs.program.command,
        summary=f"{summary} No setting that was tried cures that.",
        findings=[replace(slow, next_step=advice)],
        recommendation=None,
        runs=runs.tallies,
    )
    if found and found.verified:
        cure = runs.get_tally(found.change)
        timing = _compare_times(workload.get_seconds(found.change), workload.get_seconds(Change()))
        left = workload.list_slow_lines(found.change)
        extent = f"cures that, except at {join_names(left, 3)}" if left else "cures that"
        trial.summary = f"{summary} {describe_variables(cure.settings)} {extent}. {timing}"
        places = {
            name: find_place(site[name], assignments) for name in cure.settings if name in site
        }
        trial.findings[0].next_step = explain_how_to_apply(cure.settings, places)
        reason = f"The command's GPU data took a slow route without this change. {timing}"
        fix = make_verified_fix(cure.settings, dict.fromkeys(cure.settings, reason))
        trial.recommendation = replace(fix, scope="affected-jobs", confirmation=cure.confirmation)
    return trial


def _list_cures(run: Run, bare: Change) -> list[Change]:
    """Return each known cure, and last all of them on a bare stack, in case of several faults."""
    processes = run.recording.processes
    variables = {name: value for one in processes for name, value in one.pytorch_variables.items()}
    cures = [*filter(None, [use_plain_pytorch_memory(variables)]), *REMEDIES[SLOW_PATH]]
    together = bare
    for cure in cures:
        together |= cure
    return list(dict.fromkeys([*cures, together]))


def _compare_times(changed: Sequence[float], unchanged: Sequence[float]) -> str:
    times = f"{median(changed):.1f} s with it and {median(unchanged):.1f} s without"
    if max(changed) < min(unchanged):
        return f"A run takes {times}."
    return f"The whole run is not measurably faster for it: {times}."
