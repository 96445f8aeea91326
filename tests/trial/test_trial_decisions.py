"""The decisions of `try`, on a simulated program that needs no processes."""

import asyncio
import os
import random
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from ucxdiag.cluster.ranks import RankInfo
from ucxdiag.findings.catalogue import finding
from ucxdiag.model.stack import Host, Setting, Ucx
from ucxdiag.model.trial import Ending, RunFailure
from ucxdiag.render.tallies import build_trial_page
from ucxdiag.render.terminal import render_page_as_text
from ucxdiag.trial import try_experiment
from ucxdiag.trial.runs import Causes, Run
from ucxdiag.watch.frames import Frame
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import Process, Record

RATES = [percent / 100 for percent in range(5, 100, 10)]
NO_CACHE = {"UCX_MEMTYPE_CACHE": "n"}
#: As UCX 1.22 has it on an AMD Milan processor.
SHIPPED = Setting(
    name="UCX_GDR_COPY_LAT",
    value="1.65e-6",
    source="/opt/ucx/etc/ucx/ucx.conf",
    default="1.4e-6",
    in_file=True,
    shipped=True,
)


@pytest.fixture(autouse=True)
def seeded():
    """The confirmation's own shuffle draws from the shared generator."""
    random.seed(1)


class MisdetectingRun(Run):
    def find_causes(self):
        return Causes([finding("memtype-misdetect", confidence="high")])


class Command:
    """Stands in for the user's program. If `watched`, each crash is seen to be a missed buffer."""

    def __init__(self, fails, watched, obeys, own):
        self.command = ["env", own, "./app"]
        self._fails, self._watched, self._obeys = fails, watched, obeys

    async def run(self, variables, probes=None):
        failed = self._fails(variables)
        setting = variables.get("UCX_MEMTYPE_CACHE", "y") if self._obeys else "y"
        recording = record_run(failed, setting) if self._watched else Recording([])
        ending = Ending(status=139 * failed, seconds=1)
        failure = RunFailure("command-failed", 139) if failed else None
        return MisdetectingRun(ending, Path(os.devnull), recording, failure)


@cache
def record_run(missed, setting):
    fields = {"buffers": 1, "on_gpu": 1, "opaque": 0, "sending": 0}
    fields |= {"memory": 1, "number": 11, "frames": [Frame(library="libucp.so.0")]}
    records = [Record(type="ucx", setting={"UCX_MEMTYPE_CACHE": setting}, **fields)]
    records += [Record(type=kind, **fields) for kind in ("missed", "crash") if missed]
    return Recording([Process(RankInfo(), "a", 0, records)])


@pytest.fixture(params=[False, True], ids=["unwatched", "watched"])
def tried(monkeypatch, request):
    async def inventory(_):
        return SimpleNamespace(host=Host(name="a", ucx=Ucx(settings=[SHIPPED])))

    def run(fails, obeys=False, varied=(), own="UCX_TLS=sm,self", guard=False):
        command = Command(fails, request.param, obeys, own)
        return runner.run(try_experiment.run_try(command, varied, 1, guard=guard))

    monkeypatch.setattr(try_experiment, "take_inventory", inventory)
    with asyncio.Runner() as runner:
        yield run


def change_of(trial):
    advice = trial.recommendation
    return advice.variables if advice and advice.verified else None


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


def test_the_table_names_the_guard_apart_from_a_library_of_the_users(tried):
    def fails(change):
        libraries = change.get("LD_PRELOAD", "")
        cache_is_cured = "libguard" in libraries or NO_CACHE.items() <= change.items()
        return not (cache_is_cured and "libmine.so" in libraries)

    trial = tried(fails, obeys=True, varied=[{"LD_PRELOAD": "libmine.so"}], guard=True)
    assert trial.guard.verified
    assert "  LD_PRELOAD=libmine.so, the guard" in render_page_as_text(
        build_trial_page(trial), colour=False
    )


def test_the_tuning_that_ucx_ships_is_never_tried_without(tried):
    trial = tried(lambda _: True)
    names = {name for tally in trial.runs for name in tally.settings}
    assert "UCX_TLS" in names and SHIPPED.name not in names


def test_a_cure_that_overrides_shipped_tuning_does_not_blame_ucxs_file(tried):
    cure = {SHIPPED.name: "2e-6"}
    trial = tried(lambda change: not cure.items() <= change.items(), varied=[cure])
    assert change_of(trial) == cure
    assert SHIPPED.source not in render_page_as_text(build_trial_page(trial), colour=False)


def test_a_value_that_overrides_shipped_tuning_is_the_users(tried):
    own = f"{SHIPPED.name}=9"
    trial = tried(lambda change: SHIPPED.name not in change, own=own)
    assert change_of(trial) == {SHIPPED.name: None}
    assert "also set in the command line" in trial.findings[0].next_step
    # Unsetting it would only expose the shipped value, so UCX's default has to be named.
    trial = tried(lambda change: change.get(SHIPPED.name) != SHIPPED.default, own=own)
    assert change_of(trial) == {SHIPPED.name: SHIPPED.default}


def test_a_pass_with_a_missed_buffer_is_a_warning():
    class LuckyCommand(Command):
        async def run(self, variables, probes=None):
            run = await super().run(variables, probes)
            (process,) = record_run(True, "y").processes
            return run._replace(
                recording=Recording([process._replace(records=process.records[:2])])
            )

    command = LuckyCommand(lambda _: False, True, False, "UCX_TLS=sm,self")
    trial = asyncio.run(try_experiment.run_try(command, (), 1))
    assert [(found.id, found.severity) for found in trial.findings] == [
        ("memtype-misdetect", "warning")
    ]
    assert "luck" in trial.summary and len(trial.buffers) == 1
