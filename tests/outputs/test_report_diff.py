import json

import pytest
from made_up import RELOC, cell, report, with_fix

from ucxdiag.model.cell import Bandwidth
from ucxdiag.model.routes import Route
from ucxdiag.model.stack import Setting


def diff(cli, old, new):
    result = cli("diff", old, new, "--format", "json")
    return result.status, json.loads(result.out)


def beside_a_pass(*cells, **fields):
    return report(cell("driver"), *cells, **fields)


def test_an_upgrade_fixes_and_the_way_back_breaks(cli):
    old, new = with_fix(version="1.9.0"), beside_a_pass(cell("driver-dlsym"))
    ids = ["mpi/driver-dlsym/after-traffic/send/site"]
    status, forward = diff(cli, old, new)
    assert (status, forward["fixed"], forward["broken"], forward["findings"]) == (0, ids, [], [])
    status, back = diff(cli, new, old)
    assert (status, back["fixed"], back["broken"]) == (2, [], ids)
    assert [finding["id"] for finding in back["findings"]] == ["memtype-misdetect"]
    text = cli("diff", old, new, "--verbose").words
    assert "mpi send: driver-dlsym (segfault -> pass)" in text
    assert "UCX: 1.9.0 -> 1.22.0" in text
    assert "Recommendation: UCX_MEMTYPE_CACHE=n -> nothing to change" in text


@pytest.mark.parametrize(
    ("allocator", "fields", "status"),
    [
        ("vmm", {}, 2),
        ("host", {}, 2),
        ("pitched", {}, 1),
        ("vmm", {"peer_allocator": "pitched"}, 1),
        ("vmm", {"operation": "iallreduce"}, 1),
        ("vmm", {"change": RELOC}, 0),
    ],
)
def test_only_core_cells_under_the_sites_settings_exit_2(allocator, fields, status, cli):
    old, new = (beside_a_pass(cell(allocator, verdict, **fields)) for verdict in ("pass", "hang"))
    found, result = diff(cli, old, new)
    assert (found, result["broken"]) == (status, [new.cells[1].id])


@pytest.mark.parametrize("other", [[], [cell("vmm", "skipped", reason="No driver support.")]])
def test_a_cell_that_one_side_did_not_run_is_neither_broken_nor_fixed(other, cli):
    failing, without = beside_a_pass(cell("vmm", "segfault")), beside_a_pass(*other)
    for old, new, key, expected in [
        (failing, without, "only_old", 0),
        (without, failing, "only_new", 1),
    ]:
        status, result = diff(cli, old, new)
        assert (status, result["broken"], result["fixed"]) == (expected, [], [])
        assert result[key] == [failing.cells[1].id]
    assert "Ran only in the old report" in cli("diff", failing, without, "--verbose").out
    assert "Only the old run tested vmm." in cli("diff", failing, without).out


@pytest.mark.parametrize("cells", [[], [cell("host"), cell("driver", "skipped")], [cell("vmm")]])
def test_without_a_gpu_cell_in_common_there_is_nothing_to_compare(cells, cli):
    assert cli("diff", beside_a_pass(cell("host")), report(*cells)).status == 3


def test_no_regression_does_not_hide_that_both_sides_fail(cli):
    old, new = (beside_a_pass(cell("vmm", verdict)) for verdict in ("hang", "segfault"))
    result = cli("diff", old, new, "--verbose")
    assert result.status == 0
    assert "still critical" in result.words
    assert "Failing in another way" in result.words


def test_emulated_and_incomplete_reports_are_labelled(cli):
    old, new = beside_a_pass(emulated=True), beside_a_pass(complete=False)
    status, result = diff(cli, old, new)
    assert (status, result["old"]["emulated"], result["new"]["complete"]) == (1, True, False)
    text = cli("diff", old, new, "--verbose").words
    assert "Old: OK: go (emulated GPU)" in text
    assert "WARNING: needs a look (emulated GPU, incomplete)" in text


@pytest.mark.parametrize(
    ("new", "status", "changes"),
    [
        ((1 << 25, 17, 18, 19), 1, 1),
        ((1 << 25, 690, 700, 710), 0, 1),
        ((1 << 25, 349, 350, 351), 0, 0),
        ((1 << 25, 100, 200, 365), 0, 0),
        ((1 << 12, 17, 18, 19), 0, 0),
    ],
    ids=["slower", "faster", "small", "noisy", "another size"],
)
def test_bandwidth_counts_only_beyond_noise(new, status, changes, cli):
    def measured(size, low, median, high):
        speed = Bandwidth(size=size, low=low, median=median, high=high)
        return report(cell("driver", operation="bandwidth", bandwidth=speed))

    found, result = diff(cli, measured(1 << 25, 360, 368, 370), measured(*new))
    assert (found, len(result["bandwidth"])) == (status, changes)


def test_two_runs_of_one_healthy_stack_do_not_differ_in_bandwidth(cli):
    fastest, slowest = (
        report(cell("driver", operation="bandwidth", bandwidth=speed))
        for speed in (
            Bandwidth(size=1 << 25, low=185, median=190, high=192),
            Bandwidth(size=1 << 25, low=150, median=155, high=160),
        )
    )
    status, result = diff(cli, fastest, slowest)
    assert (status, result["bandwidth"]) == (0, [])


def test_settings_that_changed_vanished_or_have_a_new_default_are_listed(cli):
    old, new = beside_a_pass(), beside_a_pass()
    old.stack.ucx.settings = [
        Setting(name=name, value="1", source="environment", default="y") for name in "ABC"
    ]
    new.stack.ucx.settings = [
        Setting(name="A", value="1", source="environment", default="try"),
        Setting(name="B", value="1", source="environment", state="unknown"),
    ]
    text = cli("diff", old, new).words
    assert "Default of A: y -> try" in text
    assert "B: 1 (environment) -> 1 (environment, unknown to this UCX)" in text
    assert "C: 1 (environment) -> none" in text


def test_a_slower_route_is_a_warning_and_an_unknown_one_is_no_change(cli):
    direct = Route(kind="zero-copy", lanes=["cuda_ipc/cuda"])
    fast, slow, unknown = (
        report(cell("driver", route=route))
        for route in (direct, Route(kind="software", lanes=["tcp/lo"]), None)
    )
    results = [diff(cli, *two) for two in [(fast, slow), (slow, fast), (fast, unknown)]]
    assert [(status, len(one["routes"])) for status, one in results] == [(1, 1), (0, 1), (0, 0)]
    assert (
        "zero-copy over cuda_ipc/cuda -> software over tcp/lo"
        in cli("diff", fast, slow, "-v").words
    )
