"""A failure that ignores the settings must not get a verified fix from `matrix`."""

import random
from itertools import count

import pytest
from simulated import Site, cache_costs, change_of, misses

from ucxdiag.axes import ALLOCATORS

RATES = [percent / 100 for percent in range(5, 100, 10)]
NO_CACHE = {"UCX_MEMTYPE_CACHE": "n"}


@pytest.fixture(autouse=True)
def seeded():
    """The confirmation's own shuffle draws from the shared generator."""
    random.seed(1)


def flaky(rate, otherwise=None, allocators=("driver",)):
    otherwise = otherwise or misses()

    def outcome(run):
        return (
            "segfault" if run.allocator in allocators and random.random() < rate else otherwise(run)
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


def test_nor_is_the_short_confirmation_fooled_more_often():
    allocators = ["pitched", "graph", "variable"]
    sites = (flaky(rate, allocators=allocators) for rate in RATES * 60)
    reports = [site.matrix(allocators=allocators, operations=["send"]) for site in sites]
    assert sum(bool(change_of(report)) for report in reports) < len(reports) / 100


@pytest.mark.parametrize(
    ("preset", "missed", "runs"), [("quick", 3, 2), ("quick", 2, 6), ("default", 3, 6)]
)
def test_only_quick_confirms_briefly_and_only_where_several_cells_show_the_cause(
    preset, missed, runs
):
    fix = Site(misses(*["pitched", "graph", "variable"][:missed])).matrix(preset).recommendation
    assert (fix.variables, fix.confirmation.runs) == (NO_CACHE, runs)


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
