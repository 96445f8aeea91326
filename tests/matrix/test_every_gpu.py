"""Hosts with several GPUs: which are tested, and how a faulty GPU or link is named."""

from itertools import combinations, count

import msgspec
import pytest
from simulated import Site, findings

from ucxdiag.findings.culprits import list_hosts_to_drain
from ucxdiag.matrix.pairing import pair_ranks
from ucxdiag.model.plan import KnownFailure
from ucxdiag.model.report import Report
from ucxdiag.render.redact import redact_report
from ucxdiag.render.terminal import render_report_as_text

FEW = {"allocators": ["driver"], "operations": ["send", "bandwidth"]}
IPC = ("rendezvous zero-copy read from remote", "cuda_ipc/cuda")
ADAPTERS = (
    "rendezvous zero-copy fenced write to remote",
    "50% on rc_mlx5/mlx5_0:1 and 50% on rc_mlx5/mlx5_1:1",
)


def node(**more):
    return Site(**{"visible": lambda rank: range(8), "route": lambda run: IPC, **more})


def breaks(*gpus, verdict="corrupt"):
    return lambda run: verdict if set(gpus) <= set(run.gpus) else "pass"


def breaks_each(*gpus):
    return lambda run: "corrupt" if set(gpus) & set(run.gpus) else "pass"


def read_screen(report, *, verbose=False):
    return " ".join(render_report_as_text(report, verbose=verbose).split())


def list_pairs(report):
    return [pair.numbers for pair in report.gpu_pairs]


def test_quick_says_which_gpus_it_left_out():
    report = node().matrix("quick", **FEW)
    assert (report.status, report.gpu_pairs) == ("ok", [])
    assert "GPUs 2-7 of a (--preset default)" in read_screen(report)
    assert "GPUs 2-7 of a" in report.summary
    assert {tuple(cell.gpus) for cell in report.cells} == {
        ("GPU-00000000-0061", "GPU-00000001-0061")
    }


def test_default_pairs_each_gpu_twice_and_full_runs_every_pair():
    default, full = (node().matrix(preset, **FEW) for preset in ("default", "full"))
    assert list_pairs(default) == [*((gpu, gpu + 1) for gpu in range(7)), (0, 7)]
    assert list_pairs(full) == list(combinations(range(8), 2))
    for report in (default, full):
        assert report.status == "ok" and "GPUs 2" not in read_screen(report)
        for pair in report.gpu_pairs:
            assert pair.cell.gpus == [f"GPU-0000000{number}-0061" for number in pair.numbers]
    assert "2 and 6 NVLink 1.00 ok directly by CUDA IPC" in read_screen(full, verbose=True)


def test_a_host_with_one_gpu_has_no_pairs_and_no_gap():
    report = node(visible=lambda rank: [0]).matrix("full", **FEW)
    assert (report.status, report.gpu_pairs) == ("ok", [])


@pytest.mark.parametrize("lists", [([0, 1], [1, 0]), ([0, 1], [0]), ([1], [0]), ([1, 0], [1, 0])])
def test_two_ranks_get_two_gpus_in_whatever_order_they_see_them(lists):
    report = node(visible=lists.__getitem__).matrix("quick", **FEW)
    assert all(len(set(cell.gpus)) == 2 for cell in report.cells)


@pytest.mark.parametrize("size", range(4, 10))
def test_a_sweep_joins_the_halves_of_a_host_with_no_more_pairs(size):
    pairs = pair_ranks(dict.fromkeys(range(size), "a"))
    assert {rank for pair in pairs for rank in pair} == set(range(size))
    assert any(one < size // 2 <= other for one, other in pairs)
    assert len(pairs) == (size + 1) // 2


@pytest.mark.parametrize(
    ("hosts", "visible"),
    [
        ("aa", lambda rank: range(4 * rank, 4 * rank + 4)),
        ("a" * 8, lambda rank: [rank]),
        ("ab", lambda rank: range(8)),
        ("aab", lambda rank: range(8)),
    ],
)
def test_every_gpu_is_tested_however_the_ranks_share_them(hosts, visible):
    report = node(hosts=hosts, visible=visible).matrix("default", **FEW)
    tested = {uuid for pair in report.gpu_pairs for uuid in pair.cell.gpus}
    assert (report.status, len(tested)) == ("ok", 8 * len(set(hosts)))


@pytest.mark.parametrize("preset", ["default", "full"])
@pytest.mark.parametrize("gpu", [0, 5])
def test_a_faulty_gpu_is_named_first(preset, gpu):
    report = node(outcome=breaks(gpu)).matrix(preset, **FEW)
    (found,) = (found for found in report.findings if found.id == "gpu-failed")
    assert (report.status, report.findings[0]) == ("critical", found)
    assert f"to and from GPU {gpu} of a (PCI 0000:0{gpu}:00.0) fail" in read_screen(report)


def test_a_ranks_own_gpu_that_does_not_start_is_the_only_cause_given():
    report = node(outcome=breaks(0, verdict="abort")).matrix("default", **FEW)
    assert (report.status, [found.id for found in report.open_findings]) == (
        "critical",
        ["gpu-failed"],
    )
    assert "to and from GPU 0 of a" in report.summary


def test_a_faulty_link_is_named_and_marked_in_the_table():
    report = node(outcome=breaks(2, 6)).matrix("full", **FEW)
    assert "between GPUs 2 and 6 of a fail" in findings(report)["gpu-failed"].summary
    assert read_screen(report, verbose=True).count("CORRUPT") == 1


def test_a_stack_that_fails_everywhere_is_not_blamed_on_a_gpu():
    report = node(outcome=breaks()).matrix("default", **FEW)
    assert report.status == "critical" and "transfer-corrupt" in findings(report)
    assert not {"gpu-failed", "not-tested"} & findings(report).keys()


def test_two_faulty_gpus_are_both_named_and_the_stack_is_not():
    report = node(outcome=breaks_each(0, 3)).matrix("default", **FEW)
    named = [found.summary.split()[5] for found in report.open_findings if found.id == "gpu-failed"]
    assert named == ["0", "3"] and "transfer-corrupt" not in findings(report)


def test_a_gpu_that_cannot_be_tested_is_not_ok_and_hides_no_fault():
    report = node(outcome=breaks(5, verdict="skipped")).matrix("default", **FEW)
    assert report.status == "warning"
    assert "GPU 5 of a" in findings(report)["not-tested"].summary
    site = node(outcome=lambda run: "skipped" if 4 in run.gpus else breaks(6)(run))
    assert site.matrix("default", **FEW).status == "critical"


def test_a_plan_may_accept_a_pair():
    known = [KnownFailure(reason="awaiting repair", operation="bandwidth")]
    report = node(outcome=breaks(2, 3)).matrix("default", known_failures=known, **FEW)
    assert (report.status, report.findings) == ("ok", [])
    assert "Known failures of GPUs 2 and 3 of a" in read_screen(report)


def test_slow_gpus_are_found_even_where_most_pairs_have_one():
    site = node(
        visible=lambda rank: range(4), bandwidth=lambda run: 20 if {1, 3} & {*run.gpus} else 300
    )
    assert sum(pair.is_slow for pair in site.matrix("default", **FEW).gpu_pairs) == 5


def test_a_pair_that_stays_far_slower_than_its_like_is_marked():
    report = node(bandwidth=lambda run: 20 if run.gpus == (2, 6) else 300).matrix("full", **FEW)
    summary = findings(report)["slow-path"].summary
    assert "GPUs 2 and 6 of a are slow: 20 GB/s, where other pairs reach 300" in summary
    assert "2 and 6 NVLink 20 SLOW" in read_screen(report, verbose=True)


def test_one_slow_timing_is_no_finding():
    timings = count()
    site = node(bandwidth=lambda run: 20 if run.gpus == (2, 3) and not next(timings) else 300)
    assert site.matrix("default", **FEW).status == "ok"


def linked_by(is_nvlink, count=8):
    return node(
        visible=lambda rank: range(count),
        link=lambda *gpus: "nvlink" if is_nvlink(*gpus) else "pcie",
        bandwidth=lambda run: 300 if is_nvlink(*run.gpus) else 20,
    )


@pytest.mark.parametrize("preset", ["default", "full"])
def test_pcie_is_slow_only_for_gpus_that_have_lost_nvlink(preset):
    for gpus in (8, 5):
        bridged = linked_by(lambda one, other: one // 2 == other // 2, gpus)
        assert bridged.matrix(preset, **FEW).status == "ok"
    lost = linked_by(lambda *gpus: not {2, 5} & {*gpus}).matrix(preset, **FEW)
    assert [found.summary.split()[5] for found in lost.open_findings] == ["2", "5"]


@pytest.mark.parametrize(
    ("link", "words"), [("nvlink", "NVLink"), ("pcie", "peer access over PCIe"), ("none", None)]
)
def test_the_adapters_are_a_slow_path_between_gpus_that_have_a_link(link, words):
    site = node(visible=lambda rank: [rank], link=lambda *gpus: link, route=lambda run: ADAPTERS)
    report = site.matrix("default", **FEW)
    slow = [found.summary for found in report.findings if found.id == "slow-path"]
    assert (report.status, len(slow)) == (("warning", 1) if words else ("ok", 0))
    for summary in slow:
        assert "through the network adapters" in summary and f"the GPUs have {words}" in summary
        assert "a rank cannot see its peer's GPU" in summary


def test_the_adapters_between_the_halves_of_a_host_are_named():
    site = node(route=lambda run: IPC if run.gpus[0] // 4 == run.gpus[1] // 4 else ADAPTERS)
    summary = findings(site.matrix("default", **FEW))["slow-path"].summary
    assert "in the pairs of GPUs 3-4, 0-7 of a are slow" in summary


def has_gpu(run, host, number):
    return (host, number) in zip(run.hosts, run.gpus, strict=True)


@pytest.mark.parametrize("hosts", ["aabbcc", "abcd", "abc", "aab"])
def test_a_sweep_drains_only_the_host_with_the_faulty_gpu(hosts):
    site = node(hosts=hosts, outcome=lambda run: "corrupt" if has_gpu(run, "b", 5) else "pass")
    report = site.matrix("default", **FEW)
    assert list_hosts_to_drain(report) == ["b"] and report.next_step.kind == "drain-hosts"
    assert "to and from GPU 5 of b" in report.findings[0].summary


def test_a_sweep_compares_each_host_with_its_own_baseline():
    def sweep(slow_hosts, baseline=None, **more):
        def rate(run):
            return 20 if any(has_gpu(run, host, 5) for host in slow_hosts) else 300

        return node(hosts="aabbcc", bandwidth=rate, **more).matrix(
            "default", baseline=baseline, **FEW
        )

    old = sweep("a")
    assert sweep("a", old).status == "ok"
    slower = sweep("ab", old)
    assert slower.status == "warning" and "between GPUs 4 and 5 of b fell" in slower.summary
    fewer = sweep("a", old, visible=lambda rank: range(7 if rank in (2, 3) else 8))
    assert fewer.status == "unknown" and "The baseline tested 8 GPUs of b" in fewer.summary
    assert "GPU count 7 (others: 8)" in read_screen(fewer)


def test_a_gpu_that_the_baseline_did_not_test_counts_as_it_is():
    quick = node().matrix("quick", **FEW)
    assert node(outcome=breaks(5)).matrix("default", baseline=quick, **FEW).status == "critical"
    seven = node(visible=lambda rank: range(7)).matrix("default", **FEW)
    assert node().matrix("default", baseline=seven, **FEW).status == "ok"


def test_a_resumed_run_keeps_no_result_from_other_gpus():
    earlier = node(visible=lambda rank: [0, 1]).matrix("quick", **FEW)
    site = node(visible=lambda rank: [4, 5], outcome=breaks(5))
    assert site.matrix("quick", resume=earlier, **FEW).status == "critical"


def test_a_baseline_accepts_a_known_gpu_and_notices_another_or_a_missing_one():
    old = node(outcome=breaks(5)).matrix("default", **FEW)

    def compare(**site):
        return node(**site).matrix("default", baseline=old, **FEW)

    assert compare(outcome=breaks(5)).status == "ok"
    worse = compare(outcome=lambda run: "corrupt" if {3, 5} & set(run.gpus) else "pass")
    assert worse.status == "critical" and "Newly failing: GPUs 2 and 3" in worse.summary
    fewer = compare(outcome=breaks(5), visible=lambda rank: range(7))
    assert fewer.status == "unknown" and "The baseline tested 8 GPUs of a" in fewer.summary


def test_a_redacted_report_has_no_uuid_and_still_tells_the_gpus_apart():
    data = msgspec.json.encode(redact_report(node(outcome=breaks(5)).matrix("default", **FEW)))
    assert b"-0061" not in data
    report = msgspec.json.decode(data, type=Report)
    assert {uuid for pair in report.gpu_pairs for uuid in pair.cell.gpus} == {
        gpu.uuid for gpu in report.gpus
    }
    assert len({gpu.uuid for gpu in report.gpus}) == 8
