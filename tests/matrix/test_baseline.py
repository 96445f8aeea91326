"""`matrix --baseline`: what it accepts, what it refuses, and that every output agrees."""

import itertools
import json
from xml.etree import ElementTree

import pytest
from simulated import Site, crashes_off_ucx, misses, off_ucx
from support import rows_labelled, verdict_line

from ucxdiag.files.report_file import encode_json
from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.differences import compare_reports
from ucxdiag.model.finding import EXIT_CODES
from ucxdiag.render.terminal import render_report_as_text

DIRECT = ("rendezvous zero-copy write to remote", "cuda_ipc/cuda")
STAGED = ("multi-frag eager copy-in copy-out", "sysv/memory")
HOSTS = "aabbccdd"


def skipping(name):
    return lambda run: "skipped" if run.allocator == name else "pass"


def always(verdict, allocator):
    return lambda run: verdict if run.allocator == allocator else "pass"


def slow(*allocators):
    return Site(route=lambda run: STAGED if run.allocator in allocators else DIRECT)


def failing_on(*hosts):
    return Site(
        lambda run: misses(*(["vmm"] if set(hosts) & set(run.hosts) else []))(run), hosts=HOSTS
    )


def misspelt(*names):
    site = Site()
    site.surveys[0].findings = [
        finding("env-var-unused", summary=f"{name} is ignored.") for name in names
    ]
    return site


#: The old site, the new one, and the status of the new one's run with the old one's as baseline.
CHANGES = {
    "same rare crash": (Site(misses("pitched")), Site(misses("pitched")), "ok"),
    "same common crash": (Site(misses("vmm")), Site(misses("vmm")), "ok"),
    "same slow route": (slow("driver"), slow("driver"), "ok"),
    "same default path": (off_ucx(crashes_off_ucx), off_ucx(crashes_off_ucx), "ok"),
    "same bad host": (failing_on("b"), failing_on("b"), "ok"),
    "same gap": (Site(skipping("vmm")), Site(skipping("vmm")), "ok"),
    "same misspelling": (misspelt("UCX_A"), misspelt("UCX_A"), "ok"),
    "fewer crashes": (Site(misses("vmm", "graph")), Site(misses("graph")), "ok"),
    "another rare crash": (Site(misses("pitched")), Site(misses("pitched", "graph")), "warning"),
    "another common crash": (Site(misses("vmm")), Site(misses("vmm", "async")), "critical"),
    "a crash turns silent": (
        Site(always("segfault", "vmm")),
        Site(always("corrupt", "vmm")),
        "critical",
    ),
    "another slow route": (slow("driver"), slow("driver", "runtime"), "warning"),
    "less bandwidth": (Site(bandwidth=lambda run: 100), Site(bandwidth=lambda run: 50), "warning"),
    "another bad host": (failing_on("b"), failing_on("b", "d"), "critical"),
    "another misspelling": (misspelt("UCX_A"), misspelt("UCX_A", "UCX_B"), "warning"),
    "the default path breaks": (Site(), off_ucx(crashes_off_ucx), "critical"),
    "a new test fails": (
        Site(
            lambda run: (
                skipping("graph")(run) if run.allocator == "graph" else misses("pitched")(run)
            )
        ),
        Site(misses("pitched", "graph")),
        "warning",
    ),
    "a package is gone": (Site(), Site(skipping("cupy")), "unknown"),
    "a failing test is gone": (Site(misses("graph")), Site(skipping("graph")), "unknown"),
    "one host instead of two": (Site(hosts="ab"), Site(), "unknown"),
    "no GPU": (Site(), Site(cuda={"gpus": []}), "unknown"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_only_what_is_worse_counts_and_every_output_agrees(name, cli):
    old, new, status = CHANGES[name]
    baseline = old.matrix()
    report = new.matrix(baseline=baseline)
    assert report.status == status
    verdict = verdict_line(render_report_as_text(report, verbose=False))
    assert verdict.startswith("OK: go" if status == "ok" else f"{status.upper()}: no-go")
    suites = ElementTree.fromstring(cli("report", report, "-f", "junit").out)
    assert (suites.get("failures") == suites.get("errors") == "0") == (status == "ok")
    assert (
        f"\nucxdiag_status {EXIT_CODES[status]}\n" in cli("report", report, "-f", "prometheus").out
    )
    if status == "ok":
        assert cli("report", report, "-f", "hosts").out == ""
    if status != "unknown":
        assert compare_reports(baseline, report).status == status


def test_the_screen_tells_a_new_failure_from_an_accepted_one():
    report = Site(misses("pitched", "graph")).matrix(baseline=Site(misses("pitched")).matrix())
    screen = render_report_as_text(report, verbose=False)
    results = {line.split()[0]: line.split()[-2] for line in screen.splitlines() if " ok" in line}
    assert (results["pitched"], results["graph"]) == ("crash", "CRASH")
    assert rows_labelled("Result", screen) == "Newly failing: graph."
    assert "export UCX_MEMTYPE_CACHE=n" in rows_labelled("Fix", screen)


def test_a_green_run_still_says_what_it_accepts_and_offers_no_fix():
    site = Site(misses("vmm"))
    screen = render_report_as_text(site.matrix(baseline=site.matrix()), verbose=False)
    assert "UCX took a GPU buffer for host memory" in rows_labelled("Accepted", screen)
    assert "critical by itself" in rows_labelled("Result", screen)
    assert not rows_labelled("Fix", screen)


def test_a_run_that_was_compared_can_be_the_next_baseline():
    site = Site(misses("vmm"))
    compared = site.matrix(baseline=site.matrix())
    assert site.matrix(baseline=compared).status == "ok"
    assert Site(misses("vmm", "async")).matrix(baseline=compared).status == "critical"


def test_one_slow_timing_is_repeated_before_it_counts():
    timings = itertools.chain([40], itertools.repeat(100))

    def bandwidth(run):
        return next(timings) if run.operation == "bandwidth" and "UCX_ANY" in run.settings else 60

    baseline = Site(bandwidth=lambda run: 100).matrix()
    assert (
        Site(bandwidth=bandwidth, environment={"UCX_ANY": "1"}).matrix(baseline=baseline).status
        == "ok"
    )


def test_one_slow_timing_on_mpis_default_path_is_repeated_too():
    timings = itertools.chain([60], itertools.repeat(100))

    def site(bandwidth):
        return off_ucx(misses(), bandwidth=lambda run: 100 if run.path == "UCX" else bandwidth())

    report = site(lambda: next(timings)).matrix(baseline=site(lambda: 100).matrix())
    assert report.status == "ok", report.summary


def test_one_slow_timing_that_the_search_for_a_fix_made_is_repeated_too():
    def is_cured(run):
        return "UCX_CUDA_IPC_ENABLE_GET_ZCOPY" in run.settings

    def matrix(timings, baseline=None):
        site = Site(
            route=lambda run: DIRECT if is_cured(run) else ("software emulation", "tcp/lo"),
            bandwidth=lambda run: 100 if is_cured(run) else next(timings),
        )
        return site.matrix(allocators=["driver"], operations=["send"], baseline=baseline)

    report = matrix(itertools.chain([0.5], itertools.repeat(1)), matrix(itertools.repeat(1)))
    assert report.status == "ok", report.summary


def test_without_options_the_baselines_plan_is_run(cli, tmp_path):
    baseline = Site().matrix(allocators=["vmm"], operations=["send"])
    planned = cli("matrix", "--dry-run", "--baseline", baseline)
    assert planned.out.split() == ["mpi/vmm/after-traffic/send/site"]


@pytest.mark.parametrize(
    ("site", "edit", "words"),
    [
        (Site(cuda={"gpus": []}), {"complete": True}, "has no result"),
        (Site(lambda run: "abort"), {}, "has no result"),
        (Site(), {"complete": False}, "did not finish"),
        (Site(), {"plan": {"allocators": ["quantum"]}}, "its plan cannot be run"),
    ],
)
def test_a_report_without_a_usable_result_is_no_baseline(site, edit, words, cli, tmp_path):
    path = tmp_path / "old.json"
    path.write_text(json.dumps(json.loads(encode_json(site.matrix())) | edit))
    refusal = cli("matrix", "--baseline", path)
    assert (refusal.status, refusal.out) == (3, "") and words in refusal.err


@pytest.mark.parametrize("name", ["site.json", "ucxdiag/last.json"])
def test_a_run_never_replaces_its_own_baseline(name, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    path, saved = tmp_path / name, encode_json(Site().matrix())
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(saved)
    refusal = cli("matrix", "--baseline", path, "--json", tmp_path / "site.json")
    assert refusal.status == 3 and "would replace the baseline" in refusal.err
    assert path.read_bytes() == saved
