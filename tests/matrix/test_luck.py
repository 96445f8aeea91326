"""A failure that ignores the settings must not get a verified fix, in `matrix` or in `try`."""

import asyncio
import os
import random
from collections import defaultdict
from functools import cache
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from simulated import Site, cache_costs, change_of, misses

from ucxdiag.axes import ALLOCATORS
from ucxdiag.cluster.ranks import Place
from ucxdiag.findings.catalogue import finding
from ucxdiag.model.stack import Host
from ucxdiag.model.trial import Ending
from ucxdiag.trial import try_experiment
from ucxdiag.trial.readings import Run
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import Process, Record
from ucxdiag.watch.source_lines import Frame

RATES = [percent / 100 for percent in range(5, 100, 10)]
NO_CACHE = {"UCX_MEMTYPE_CACHE": "n"}


@pytest.fixture(autouse=True)
def seeded():
    """The confirmation's own shuffle draws from the shared generator."""
    random.seed(1)


def flaky(rate, otherwise=None):
    otherwise = otherwise or misses()

    def outcome(run):
        return (
            "segfault" if run.allocator == "driver" and random.random() < rate else otherwise(run)
        )

    return Site(outcome)


@pytest.mark.parametrize(
    ("preset", "allocators", "repeats"),
    [("quick", ["driver"], 60), ("default", ["driver", "vmm"], 20)],
)
def test_matrix_is_fooled_in_under_one_run_of_a_hundred(preset, allocators, repeats):
    reports = [flaky(rate).matrix(preset, allocators=allocators) for rate in RATES * repeats]
    assert sum(report.status != "ok" for report in reports) > len(reports) / 2
    assert sum(bool(change_of(report)) for report in reports) < len(reports) / 100


def test_a_crash_that_happens_once_has_no_fix():
    runs = count()
    site = Site(lambda run: "pass" if next(runs) else "segfault")
    report = site.matrix(allocators=["driver"])
    assert (report.status, change_of(report)) == ("critical", None)
    assert "verified fix" not in report.findings[0].next_step


@pytest.mark.parametrize("rate", [0, *RATES[::3]])
def test_matrix_always_finds_a_real_cure_even_beside_a_chance_failure(rate):
    for _ in range(10):
        report = flaky(rate, misses("vmm")).matrix(allocators=["driver", "vmm"])
        assert change_of(report) in (NO_CACHE, {"UCX_MEM_EVENTS": "no"})


def test_a_chance_failure_does_not_make_a_dear_fix_the_sites_default():
    edges = [name for name, one in ALLOCATORS.items() if one.edge]
    scopes = []
    for _ in range(100):
        site = flaky(0.5, misses(*edges))
        site.latency = cache_costs(5.7)
        scopes.append(
            site.matrix(allocators=["driver", *edges], operations=["send"]).recommendation.scope
        )
    assert set(scopes) == {"affected-jobs"}


def test_a_cure_that_makes_another_cell_fail_now_and_then_is_no_cure():
    runs = count()

    def outcome(run):
        if run.allocator == "driver" and not run.cached:
            return "pass" if next(runs) % 3 == 2 else "corrupt"
        return misses("vmm")(run)

    assert change_of(Site(outcome).matrix(allocators=["driver", "vmm"])) is None


class Command:
    """Stands in for the user's program. If `watched`, each crash is seen to be a missed buffer."""

    def __init__(self, fails, watched, obeys):
        self.command, self.pmls, self._fails = ["env", "UCX_TLS=sm,self", "./app"], {}, fails
        self._watched, self._obeys, self._runs = watched, obeys, defaultdict(list)

    def runs_with(self, change):
        return self._runs[frozenset(change.items())]

    async def run(self, change, probes=None):
        failed = self._fails(change)
        setting = change.get("UCX_MEMTYPE_CACHE", "y") if self._obeys else "y"
        recording = seen(failed, setting) if self._watched else Recording([])
        ending = Ending(status=139 * failed, seconds=1)
        return Run(ending, Path(os.devnull), recording, "SIGSEGV" if failed else None)

    async def passes(self, tally, note_pml=False):
        run = await self.run(tally.settings)
        self.runs_with(tally.settings).append(run)
        tally.count(run.failure)
        if run.failure:
            tally.statuses[run.failure] = 139
            tally.findings = [finding("memtype-misdetect", confidence="high")]
        return not run.failure


@cache
def seen(missed, setting):
    fields = {"buffers": 1, "on_gpu": 1, "opaque": 0, "largest_receive": 0, "sending": 0}
    fields |= {"memory": 1, "number": 11, "frames": [Frame(library="libucp.so.0")]}
    records = [Record(type="ucx", setting={"UCX_MEMTYPE_CACHE": setting}, **fields)]
    records += [Record(type=one, **fields) for one in ("missed", "crash") if missed]
    return Recording([Process(Place(), "a", 0, records)])


@pytest.fixture(params=[False, True], ids=["unwatched", "watched"])
def tried(monkeypatch, request):
    async def inventory(_):
        return SimpleNamespace(host=Host(name="a"))

    monkeypatch.setattr(try_experiment, "take_inventory", inventory)
    with asyncio.Runner() as runner:
        yield lambda fails, obeys=False, varied=(): runner.run(
            try_experiment.SettingsExperiment(Command(fails, request.param, obeys), varied, 1).run()
        )


@pytest.mark.parametrize("rate", RATES)
def test_try_is_fooled_in_under_one_run_of_a_hundred(tried, rate):
    trials = [tried(lambda _: random.random() < rate) for _ in range(500)]
    assert sum(bool(change_of(trial)) for trial in trials) < 5


def test_a_library_that_the_user_preloads_is_not_taken_for_the_guard(tried):
    preload = {"LD_PRELOAD": "libtcmalloc.so"}
    trial = tried(lambda change: not preload.items() <= change.items(), varied=[preload])
    assert change_of(trial) == preload
    assert not trial.recommendation.confirmation.witnessed


def test_try_always_finds_a_real_cure(tried):
    for _ in range(100):
        trial = tried(lambda change: not NO_CACHE.items() <= change.items(), obeys=True)
        assert change_of(trial) == NO_CACHE
