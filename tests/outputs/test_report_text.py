import re
import time

import pytest
from hypothesis import given
from made_up import NO_CACHE, RELOC, awkward, cell, examples, report, saying, with_fix
from support import verdict_line

from ucxdiag.axes import OPERATIONS
from ucxdiag.model.cell import Bandwidth
from ucxdiag.model.report import HostResult, SiteMpi
from ucxdiag.model.settings import Recommendation, Workaround
from ucxdiag.model.stack import Host
from ucxdiag.render.html import render_report_as_html
from ucxdiag.render.redact import redact_report
from ucxdiag.render.terminal import render_report_as_text


def words(made):
    return " ".join(render_report_as_text(made).split())


def rows(made, name):
    return [
        line.split()[1:]
        for line in render_report_as_text(made).partition("== In short ==")[0].splitlines()
        if line.startswith(f"{name}  ")
    ]


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        ({}, "OK: go"),
        ({"status": "warning"}, "WARNING: go, with warnings"),
        ({"status": "critical", "emulated": True}, "CRITICAL: no-go (emulated GPU)"),
        ({"status": "unknown"}, "UNKNOWN: no-go, for lack of a result"),
        ({"complete": False}, "UNKNOWN: no-go, for lack of a result (incomplete)"),
        (
            {"complete": False, "status": "warning"},
            "WARNING: no-go, for lack of a result (incomplete)",
        ),
    ],
)
def test_the_verdict_says_go_or_no_go(fields, verdict):
    assert verdict_line(render_report_as_text(report(cell("driver"), **fields))) == verdict


def test_only_the_sites_failures_are_in_capitals_and_the_control_is_explained():
    made = report(cell("vmm", "segfault", RELOC, purpose="control"), cell("vmm", "hang"))
    assert rows(made, "allocator") == [["as", "set", "control"]]
    assert rows(made, "vmm") == [["HANG", "segfault"]]
    assert "crashes are expected" in words(made)


def test_orders_fold_to_the_worst_and_the_difference_is_spelt_out():
    made = report(cell("vmm", order="context-first"), cell("vmm", "segfault"))
    assert rows(made, "vmm") == [["SEGFAULT*"]]
    assert "vmm: pass in context-first; segfault in after-traffic" in words(made)


def test_intermittent_and_known_failures_are_marked():
    flaky, known = cell("vmm", "hang", runs=4, failures=1), cell("pitched", "segfault")
    made = report(flaky, known, known_failures={known.id: "Unused here"})
    assert rows(made, "vmm") + rows(made, "pitched") == [["HANG~"], ["segfault^"]]
    assert "failed in 1 of 4 runs" in words(made)
    assert "Accepted because: Unused here" in words(made)


def test_skipped_never_reads_as_a_pass_and_reasons_are_grouped():
    made = report(
        cell("driver"),
        cell("driver", "skipped", order="init-first", reason="No time."),
        cell("cupy", "skipped", reason="No module."),
        cell("rmm", "skipped", reason="No module."),
    )
    assert rows(made, "driver") + rows(made, "cupy") == [["partial"], ["skipped"]]
    assert words(made).count("No module.") == 1
    assert "cupy, rmm" in words(made)


def test_a_column_in_which_nothing_ran_is_only_listed_as_not_tested():
    control = cell("driver", "skipped", RELOC, purpose="control", reason="No such setting.")
    other = cell("driver", "skipped", transport="ucxx", reason="No UCXX.")
    made = report(cell("driver"), cell("driver", change=NO_CACHE), control, other)
    assert rows(made, "driver") == [["pass", "pass"]]
    assert "- the control (1 test skipped): No such setting." in words(made)
    assert "- ucxx (1 test skipped): No UCXX." in words(made)


def test_a_column_that_ran_some_rows_leaves_the_others_blank():
    made = report(cell("driver"), cell("vmm"), cell("vmm", "error", {"UCX_A": "1"}))
    assert rows(made, "driver") + rows(made, "vmm") == [["pass"], ["pass", "error"]]


def test_any_number_of_columns_fits_and_none_is_lost():
    made = report(*(cell("vmm", "out-of-memory", {"UCX_A": str(n)}) for n in range(30)))
    assert max(map(len, render_report_as_text(made).splitlines())) <= 80
    assert sum(map(len, rows(made, "vmm"))) == 30
    assert "change 30: UCX_A=29." in words(made)


def test_a_combination_is_headed_by_all_of_its_settings():
    both = cell("vmm", change={**NO_CACHE, "UCX_MEM_EVENTS": "no"}, purpose="combination")
    both.settings = NO_CACHE
    assert re.search(r"cache=n\nallocator +events=n\n", render_report_as_text(report(both)))


def test_many_operations_are_counted_with_the_sites_failures_named():
    made = report(
        *(cell("driver", operation=name) for name in OPERATIONS),
        *(
            cell("vmm", "hang" if name in ("put", "get") else "pass", operation=name)
            for name in OPERATIONS
        ),
    )
    assert rows(made, "put") + rows(made, "bcast") == [["1/2", "FAIL"], ["pass"]]
    assert "mpi put, get: vmm (hang)" in words(made)
    # Each operation has one line, and so has each call in the table of MPI calls.
    assert len(
        render_report_as_text(made).partition("== In short ==")[0].splitlines()
    ) < 30 + 2 * len(OPERATIONS)


def test_the_fix_comes_last_with_its_reasons_and_what_it_leaves():
    made = with_fix({**NO_CACHE, "UCX_TLS": None})
    made.cells.append(cell("vmm", "hang", operation="put"))
    made.recommendation.remaining = [made.cells[-1].id]
    made.recommendation.bandwidth_ratio = 0.5
    fix = words(made).partition("== Fix ==")[2]
    assert "export UCX_MEMTYPE_CACHE=n unset UCX_TLS" in fix
    assert "UCX_TLS: The cache misses" in fix
    assert "Still failing with it: mpi put: vmm (hang)" in fix
    assert "50%" in fix


@pytest.mark.parametrize("advice", [None, Recommendation(set=NO_CACHE, verified=False)])
def test_without_a_verified_fix_the_usual_cure_is_not_suggested(advice):
    made = with_fix(recommendation=advice)
    made.cells += [
        cell("driver-dlsym", "segfault", change, purpose="fix")
        for change in (NO_CACHE, {**NO_CACHE, "UCX_TLS": None})
    ]
    assert "UCX_MEMTYPE_CACHE=n" not in words(made)
    assert ("not verified" if advice else "nothing that was tried helps") in words(made)


def test_the_users_path_the_workarounds_and_the_bandwidth_are_told():
    made = report(
        cell(
            "driver",
            operation="bandwidth",
            bandwidth=Bandwidth(size=1 << 25, median=368, low=1, high=400),
        ),
        site_mpi=SiteMpi(path="ob1", uses_ucx=False, works=False, cells=[cell("vmm", "error")]),
        workarounds=[
            Workaround(
                name="UCX_A", value="1", source="environment", standing="ignored", reason="Why."
            )
        ],
    )
    assert "do not use UCX: they go through ob1. GPU transfers FAIL on that path" in words(made)
    assert "UCX_A=1 (environment): ignored by this UCX. Why." in words(made)
    assert "GB/s with messages of 32 MiB allocator as set driver 368.0" in words(made)


def test_a_thousand_hosts_collapse_quickly_with_the_odd_ones_named():
    names = [f"gpu{number:04}" for number in range(1, 1001)]
    made = with_fix(host_results=[HostResult(name=name, status="ok") for name in names])
    made.stack.hosts = [Host(name=name) for name in names]
    made.host_results[6] = HostResult(name="gpu0007", status="critical", differences=["UCX 1.9"])
    made.host_results[8] = HostResult(name="gpu0009", status="unknown", state="lost")
    started = time.process_time()
    hosts = words(made).partition("== Hosts ==")[2]
    assert "gpu0" not in render_report_as_html(redact_report(made))
    assert time.process_time() - started < 2
    assert hosts.startswith(" - gpu0007: critical; UCX 1.9 - gpu0009: LOST")
    assert "gpu[0001-0006,0008,0010-1000] (998 hosts): ok" in hosts


@pytest.mark.parametrize("render", [render_report_as_text, render_report_as_html])
def test_a_sparse_grid_does_not_grow_with_rows_times_columns(render):
    def size(count):
        return len(render(report(*(cell(f"a{n}", change={"A": str(n)}) for n in range(count)))))

    assert size(2000) < 2.5 * size(1000)


def test_colour_adds_nothing_but_colour():
    coloured = render_report_as_text(with_fix(), colour=True)
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured) == render_report_as_text(with_fix()) != coloured


@examples(60)
@given(awkward)
def test_no_control_character_reaches_the_terminal(text):
    assert render_report_as_text(saying(text)).replace("\n", "").isprintable()
