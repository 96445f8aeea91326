"""Which cell runs next, with which others, and which need not run again after --resume."""

import pytest
from msgspec.structs import replace
from simulated import Site, misses

from ucxdiag.errors import UserError

THREE = {"allocators": ["driver", "vmm", "async"], "operations": ["send"]}


def as_set(site):
    return [allocators for allocators, _, change in site.launches if not change]


def test_cells_that_pass_share_one_pair_of_processes():
    site = Site()
    report = site.matrix(**THREE)
    assert as_set(site) == [["driver", "vmm", "async"]]
    assert [(cell.verdict, cell.isolated) for cell in report.cells] == [("pass", False)] * 6


def test_isolate_gives_each_its_own():
    site = Site()
    site.matrix(isolate=True, **THREE)
    assert as_set(site) == [["driver"], ["vmm"], ["async"]]


def test_after_a_crash_every_cell_of_that_pair_runs_alone():
    site = Site(misses("vmm"))
    cells = [cell for cell in site.matrix(**THREE).cells if cell.site]
    assert as_set(site)[:4] == [["driver", "vmm", "async"], ["driver"], ["vmm"], ["async"]]
    assert [cell.verdict for cell in cells] == ["pass", "segfault", "pass"]
    assert all(cell.isolated for cell in cells)


def test_a_start_that_always_fails_is_not_tried_for_every_cell():
    site = Site(lambda run: "abort")
    report = site.matrix("default")
    assert len(report.cells) > 100
    assert len(site.launches) < 30
    assert (report.status, report.recommendation) == ("unknown", None)


def test_a_setting_that_this_ucx_lacks_is_skipped_and_never_started():
    site = Site()
    site.surveys[1].unsupported_settings = ["UCX_PROTO_ENABLE"]
    report = site.matrix(vary={"UCX_PROTO_ENABLE": ["y"]}, **THREE)
    assert {cell.verdict for cell in report.cells if cell.purpose == "vary"} == {"skipped"}
    assert not [change for *_, change in site.launches if change]


def test_resume_runs_only_what_is_missing():
    earlier = Site().matrix(**THREE)
    earlier = replace(earlier, complete=False, cells=earlier.cells[:2])
    site = Site(misses("driver"))
    report = site.matrix(resume=earlier, **THREE)
    assert as_set(site) == [["async"]]
    assert (report.complete, len(report.cells)) == (True, 6)


@pytest.mark.parametrize(("timeout", "again"), [(60, False), (120, True)])
def test_resume_gives_a_hang_another_chance_only_with_more_time(timeout, again):
    earlier = Site().matrix(**THREE)
    earlier.cells[0] = replace(earlier.cells[0], verdict="hang", stage="transfer", failures=1)
    site = Site()
    report = site.matrix(resume=earlier, timeout=timeout, **THREE)
    assert (report.status == "ok") == again


def test_resume_refuses_another_stack():
    with pytest.raises(UserError, match=r"another stack.*UCX_TLS"):
        Site(environment={"UCX_TLS": "all"}).matrix(resume=Site().matrix(**THREE), **THREE)
