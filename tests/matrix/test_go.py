"""A run is a go only where it tested what users do, and it says what it did not test."""

import pytest
from simulated import Site, crashes_off_ucx, findings, misses, off_ucx
from support import verdict_line

from ucxdiag.findings.differences import compare_reports
from ucxdiag.model.plan import KnownFailure
from ucxdiag.model.stack import Problem
from ucxdiag.render.junit import render_report_as_junit
from ucxdiag.render.terminal import render_report_as_text


def skipping(skips):
    return Site(lambda run: "skipped" if skips(run) else "pass")


def verdict_of(report):
    return verdict_line(render_report_as_text(report))


@pytest.mark.parametrize("preset", ["quick", "default"])
def test_a_healthy_site_is_a_go_that_says_what_it_does_not_cover(preset):
    report = Site().matrix(preset)
    assert verdict_of(report) == "OK: go"
    assert "Not covered: traffic between hosts" in report.summary


@pytest.mark.parametrize("preset", ["quick", "default"])
@pytest.mark.parametrize(
    ("operation", "allocator"), [("allreduce", "driver"), ("thread", "driver"), ("thread", "async")]
)
def test_a_failure_that_plain_sends_miss_is_a_no_go(preset, operation, allocator):
    def outcome(run):
        return "corrupt" if (run.operation, run.allocator) == (operation, allocator) else "pass"

    report = Site(outcome).matrix(preset)
    assert report.status == "critical"
    assert f"({operation})" in report.summary


def test_an_allocator_that_was_named_and_skipped_leaves_no_result():
    report = skipping(lambda run: run.allocator == "cupy").matrix(allocators=["driver", "cupy"])
    assert verdict_of(report) == "UNKNOWN: no-go, for lack of a result"
    assert "cupy" in findings(report)["not-tested"].summary


def test_a_package_that_nobody_named_may_be_missing():
    report = skipping(lambda run: run.allocator == "cupy").matrix()
    assert report.status == "ok"
    assert "what could not run (cupy)" in report.summary


@pytest.mark.parametrize(
    "skips",
    [
        lambda run: run.allocator not in ("host", "driver"),
        lambda run: run.allocator == "driver-dlsym",
        lambda run: run.operation == "allreduce",
        lambda run: run.operation == "thread",
        lambda run: (run.operation, run.allocator) == ("thread", "async"),
        lambda run: run.allocator in ("graph", "ipc-import"),
        lambda run: run.between_hosts,
        lambda run: run.path != "UCX" and run.allocator != "host",
    ],
    ids=[
        "nearly-all",
        "a-core-allocator",
        "the-collective",
        "the-thread",
        "thread-async",
        "edges",
        "between-hosts",
        "users-path",
    ],
)
def test_other_gaps_are_not_green(skips):
    report = off_ucx(lambda run: "skipped" if skips(run) else "pass", hosts="aabb").matrix()
    assert verdict_of(report) == "WARNING: not fully tested"
    assert "<error " in render_report_as_junit(report)


@pytest.mark.parametrize(
    ("hosts", "axes", "gap"),
    [("abc", {}, "traffic within a host"), ("aa", {"orders": ["init-first"]}, "after-traffic")],
)
def test_what_the_plan_left_out_is_named(hosts, axes, gap):
    assert gap in Site(hosts=hosts).matrix(**axes).summary.partition("Not covered")[2]


@pytest.mark.parametrize("ending", ["abort", "skipped"])
def test_a_control_that_never_got_to_a_transfer_is_not_green(ending):
    def outcome(run):
        return ending if "UCX_MEM_CUDA_HOOK_MODE" in run.settings else "pass"

    assert "control-passed" in findings(Site(outcome, control_fails=False).matrix("default"))


def test_the_headline_has_users_path_even_after_another_cause():
    report = off_ucx(lambda run: misses("vmm")(run) if run.path == "UCX" else crashes_off_ucx(run))
    assert "MPI's default path" in report.matrix().summary


def test_diff_sees_a_new_gap_and_a_users_path_that_newly_fails():
    old = Site(misses("graph")).matrix()
    assert (
        compare_reports(old, skipping(lambda run: run.allocator == "vmm").matrix()).status
        == "warning"
    )
    assert compare_reports(old, off_ucx(crashes_off_ucx).matrix()).status == "critical"


def test_settings_that_could_not_be_read_are_not_green():
    site = Site()
    ucx = site.surveys[1].host.ucx
    ucx.problem_parts = Problem("the probe of UCX's tables died of SIGSEGV", "Run doctor")
    ucx.problem = ucx.problem_parts.sentences
    site.surveys[0].host.ucx = ucx
    report = site.matrix()
    assert verdict_of(report) == "WARNING: not fully tested"
    assert "SIGSEGV" in findings(report)["stack-incomplete"].evidence[0]


def test_a_control_that_passes_is_not_green():
    report = Site(control_fails=False).matrix("default")
    assert (report.status, list(findings(report))) == ("warning", ["control-passed"])


@pytest.mark.parametrize("setting", [{"UCX_MEMTYPE_CACHE": "n"}, {"UCX_MEM_EVENTS": "no"}])
def test_the_control_still_fails_at_a_site_with_no_cache(setting):
    report = Site(misses("vmm"), environment=setting).matrix("default")
    assert any(cell.failed for cell in report.cells if cell.purpose == "control")
    assert report.status == "ok"


def test_a_ucx_with_no_thread_support_is_reported():
    report = Site(lambda run: "abort" if run.operation == "thread" else "pass").matrix()
    assert (report.status, list(findings(report))) == ("warning", ["no-thread-multiple"])
    assert "MPI_THREAD_MULTIPLE" in report.summary
    assert "MPI starts on UCX at MPI_THREAD_MULTIPLE" not in render_report_as_text(report)


def test_the_headline_says_whose_programs_break():
    report = Site(misses("async-ptsz")).matrix()
    assert "programs built with per-thread streams that call cudaMallocAsync" in report.summary
    assert "GPU transfers work on that path." not in " ".join(render_report_as_text(report).split())


def test_a_known_failure_is_not_a_gap():
    known = [KnownFailure(reason="UCX's", allocator="graph")]
    assert Site(misses("graph")).matrix(known_failures=known).status == "ok"


def test_running_out_of_descriptors_beside_other_pairs_is_held_against_no_cell():
    report = Site(lambda run: "starve" if run.crowded else "pass").matrix()
    assert report.status == "ok" and not any(cell.failures for cell in report.cells)


def test_isolated_cells_get_the_driver_as_users_do():
    seen = set()
    Site(lambda run: seen.add(run.crowded) or "pass").matrix(isolate=True)
    assert seen == {False}
