"""Which failures are critical, and which skips leave a run without a result."""

from xml.etree import ElementTree

import pytest
from simulated import Site, change_of, findings, misses, off_ucx

from ucxdiag.matrix.layout import lay_out
from ucxdiag.model.plan import KnownFailure, Plan
from ucxdiag.render.junit import render_report_as_junit


def failing(operation):
    return lambda run: (
        "corrupt" if run.operation == operation and run.allocator != "host" else "pass"
    )


@pytest.mark.parametrize(
    ("outcome", "axes", "status"),
    [
        (misses("graph"), {}, "warning"),
        (misses("graph"), {"allocators": ["graph"]}, "critical"),
        (misses("graph"), {"allocators": ["driver", "graph"]}, "critical"),
        (failing("iallreduce"), {"preset": "full", "allocators": ["driver"]}, "warning"),
        (failing("iallreduce"), {"operations": ["send", "iallreduce"]}, "critical"),
    ],
)
def test_a_failure_of_what_was_named_is_critical(outcome, axes, status):
    assert Site(outcome).matrix(**axes).status == status


def test_a_named_allocator_can_still_be_a_known_failure():
    known = [KnownFailure(reason="Unused", allocator="graph")]
    report = Site(misses("graph")).matrix(allocators=["driver", "graph"], known_failures=known)
    assert report.status == "ok"


@pytest.mark.parametrize(
    ("skips", "axes"),
    [
        (lambda run: run.allocator == "graph", {"allocators": ["driver", "graph"]}),
        (lambda run: run.operation == "reuse", {"operations": ["send", "reuse"]}),
    ],
)
def test_something_named_that_cannot_run_leaves_no_result(skips, axes):
    assert Site(lambda run: "skipped" if skips(run) else "pass").matrix(**axes).status == "unknown"


def test_a_critical_failure_is_still_told_beside_a_named_skip():
    site = Site(lambda run: "skipped" if run.allocator == "cupy" else misses("vmm")(run))
    assert site.matrix(allocators=["driver", "vmm", "cupy"]).status == "critical"


@pytest.mark.parametrize(
    ("ucx", "operation", "programs", "cure"),
    [
        ("1.12.1", "thread", "send from a thread which never chose a GPU", "UCX 1.19"),
        ("1.18.1", "thread", "send from a thread which never chose a GPU", "UCX 1.19"),
        ("1.20.1", "own-context", "cuCtxCreate", "UCX 1.21"),
    ],
)
def test_a_limit_of_the_release_is_a_warning_with_programs_and_release(
    ucx, operation, programs, cure
):
    report = Site(failing(operation), ucx=ucx).matrix(allocators=["driver"])
    (found,) = report.open_findings
    assert report.status == "warning" and f"UCX {ucx} " in found.summary
    assert programs in found.summary and cure in found.next_step


def test_it_is_a_warning_on_mpis_default_path_too():
    assert off_ucx(failing("thread"), ucx="1.16.0").matrix().status == "warning"


def test_the_same_failure_is_critical_where_a_setting_causes_it():
    def outcome(run):
        return failing("thread")(run) if "UCX_ANY" in run.settings else "pass"

    assert Site(outcome, ucx="1.16.0", environment={"UCX_ANY": "1"}).matrix().status == "critical"


def test_a_run_in_which_no_gpu_transfer_passes_is_never_a_go():
    assert Site(failing("thread"), ucx="1.16.0").matrix(operations=["thread"]).status == "critical"


def test_junit_fails_for_a_warning_that_has_no_failing_cell():
    report = Site(route=lambda run: ("software emulation", "tcp/lo")).matrix()
    assert report.status == "warning" and not any(cell.failed for cell in report.cells)
    assert ElementTree.fromstring(render_report_as_junit(report)).get("failures") == "1"


@pytest.mark.parametrize(
    ("has_torch", "allocators"), [(True, {"driver", "torch"}), (False, {"driver"})]
)
def test_quick_gives_nixl_only_the_memory_of_a_server(has_torch, allocators):
    def installed(module):
        return has_torch or module != "torch"

    def planned(preset, transport):
        cases = lay_out(Plan(preset=preset), installed).cases
        return {case.allocator for case in cases if case.transport == transport}

    assert planned("quick", "nixl") == allocators
    assert "graph" in planned("quick", "mpi") and "graph" in planned("default", "nixl")


NEEDY = {"OMPI_MCA_needed": "1", "UCX_ANY": "1"}


def needs(*names):
    return lambda run: "pass" if set(names) <= run.settings.keys() else "abort"


@pytest.mark.parametrize(("speed", "status"), [(0.1, "warning"), (200, "ok")])
def test_where_the_bare_stack_cannot_run_the_leanest_that_can_is_compared(speed, status):
    def bandwidth(run):
        return speed if "UCX_ANY" in run.settings else 200

    report = Site(needs("OMPI_MCA_needed"), bandwidth=bandwidth, environment=NEEDY).matrix()
    assert report.status == status and ("slow-path" in findings(report)) == (status != "ok")


def test_a_speed_that_nothing_can_be_compared_with_is_not_ok():
    report = Site(needs(*NEEDY), environment=NEEDY | {"UCX_OTHER": "1"}).matrix()
    assert (
        report.status == "warning" and "not known whether" in findings(report)["not-tested"].summary
    )


@pytest.mark.parametrize("variable", ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"])
def test_the_fix_for_slow_pytorch_memory_changes_only_the_option_that_is_to_blame(variable):
    site_value = "max_split_size_mb:64,expandable_segments:True"

    def is_slow(run):
        return run.allocator == "torch" and "True" in run.settings.get(variable, site_value)

    def route(run):
        direct = ("rendezvous zero-copy write to remote", "cuda_ipc/cuda")
        return ("software emulation", "tcp/lo") if is_slow(run) else direct

    site = Site(route=route, bandwidth=lambda run: 1 if is_slow(run) else 100)
    site.surveys[0].allocator_variables = {variable: site_value}
    report = site.matrix(allocators=["driver", "torch"], operations=["send"])
    assert change_of(report) == {variable: "max_split_size_mb:64,expandable_segments:False"}
