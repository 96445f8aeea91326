"""The guard is offered only where this run proved it, and never in place of `recommendation`."""

from itertools import count

import pytest
from simulated import (
    FORCING_UCX,
    GUARD_PATH,
    Site,
    cache_costs,
    change_of,
    crashes_off_ucx,
    misses,
    off_ucx,
)

from ucxdiag.cluster.messages import GuardAvailability, SlurmTask
from ucxdiag.findings.differences import compare_reports
from ucxdiag.matrix.resume import check_plan
from ucxdiag.render.html import render_report_as_html
from ucxdiag.render.markdown import render_report_as_markdown
from ucxdiag.render.redact import redact_report
from ucxdiag.render.terminal import render_report_as_text

NO_CACHE = {"UCX_MEMTYPE_CACHE": "n"}
DEAR = cache_costs(5.7)


def cured_by_guard(*allocators):
    return lambda run: "pass" if run.guarded else misses(*allocators)(run)


def proved():
    return Site(cured_by_guard("graph"), DEAR).matrix(guard=True)


def screen(report):
    return " ".join(render_report_as_text(report, verbose=False).split())


def test_it_is_proved_and_timed_beside_the_fix():
    report = Site(cured_by_guard("graph", "vmm"), DEAR).matrix(guard=True)
    fix, guard = report.recommendation, report.verified_guard
    assert (fix.variables, fix.latency_ratio) == (NO_CACHE, 5.7)
    assert (guard.variables, guard.latency_ratio, guard.fixes) == ({}, 1, fix.fixes)
    assert guard.confirmation.baseline_failures == guard.confirmation.runs >= 12
    assert (report.guard.paths, report.status) == ([GUARD_PATH], "critical")


def test_every_page_shows_both_costs():
    report = proved()
    for text in (
        screen(report),
        render_report_as_text(report),
        render_report_as_markdown(report),
        render_report_as_html(report),
    ):
        words = " ".join(text.split())
        assert "5.7 times" in words and "are no slower" in words
        assert "Preload it only for the jobs that need it" in words
    assert len(render_report_as_text(report, verbose=False).splitlines()) < 30


def test_without_the_option_it_never_runs_and_only_a_dear_fix_mentions_it():
    site = Site(cured_by_guard("graph"), DEAR)
    report = site.matrix()
    assert report.guard is None and not any("guard" in change for *_, change in site.launches)
    assert "Add --guard" in screen(report)
    assert "guard" not in screen(Site(cured_by_guard("graph")).matrix())
    assert "Add --guard" not in screen(proved())


@pytest.mark.parametrize(
    "latency",
    [cache_costs(1), lambda run: 1500 if run.guarded or not run.cached else 300],
    ids=["the fix is cheap", "the guard is dear"],
)
def test_the_fix_stays_first_unless_the_guard_costs_less(latency):
    report = Site(cured_by_guard("graph"), latency).matrix(guard=True)
    assert report.verified_guard and report.next_step.kind == "apply-fix"
    assert "so prefer th" in screen(report) and "so prefer it" in screen(proved())


def leaves_graph(run):
    return misses("graph")(run) if run.guarded else misses("graph", "vmm")(run)


def breaks_async(run):
    return "corrupt" if run.guarded and run.allocator == "async" else cured_by_guard("vmm")(run)


def skips_graph(run):
    return "skipped" if run.guarded and run.allocator == "graph" else leaves_graph(run)


def hides_a_crash(run):
    if run.operation == "thread":
        return "corrupt" if run.guarded else "segfault"
    return cured_by_guard("vmm")(run)


def fails_between_hosts(run):
    return misses("vmm")(run) if run.between_hosts else cured_by_guard("vmm")(run)


@pytest.mark.parametrize(
    ("site", "outcome", "words"),
    [
        (Site(leaves_graph), "cures-less", "it leaves graph."),
        (Site(skips_graph), "cures-less", "it leaves graph."),
        (Site(fails_between_hosts, hosts="aabc"), "cures-less", "it leaves vmm"),
        (Site(breaks_async), "breaks", "it makes async"),
        (Site(hides_a_crash), "breaks", "(thread) worse"),
        (Site(misses("vmm")), "no-cure", "not seen to cure"),
        (Site(misses("vmm"), guard_says="UCX 1.30 is unknown"), "stood-aside", "1.30 is unknown"),
        (Site(), "not-needed", "not needed"),
        (Site(misses("vmm"), environment=NO_CACHE), "not-tried", "run again without it"),
        (Site(lambda run: "abort"), "not-tried", "no GPU buffer was sent"),
    ],
)
def test_any_other_outcome_is_said_and_offers_nothing(site, outcome, words, cli):
    report = site.matrix(guard=True)
    assert (report.guard.outcome, report.guard.fix) == (outcome, None)
    assert words in screen(report) and report.next_step.kind != "preload-guard"
    refusal = cli("recommend", report, "--guard")
    assert (refusal.status, refusal.out) == (3, "") and words in refusal.err


def test_a_lucky_pass_is_no_proof():
    runs = count()

    def outcome(run):
        lucky = run.guarded and run.allocator == "graph" and next(runs) != 3
        return "pass" if lucky else misses("graph")(run)

    report = Site(outcome).matrix(guard=True)
    assert report.guard.fix is None and change_of(report) == NO_CACHE


def test_the_rest_of_the_fix_goes_with_it():
    def outcome(run):
        no_cuda = run.settings["UCX_TLS"] == "sm,self" and run.allocator != "host"
        return "corrupt" if no_cuda else cured_by_guard("graph")(run)

    report = Site(outcome, DEAR, environment={"UCX_TLS": "sm,self"}).matrix(guard=True)
    rest = report.verified_guard.variables
    assert rest.keys() == {"UCX_TLS"} and change_of(report) == rest | NO_CACHE
    assert f"It needs UCX_TLS={rest['UCX_TLS']} as well" in screen(report)


def test_it_gets_no_credit_for_what_the_rest_of_the_fix_cures():
    def outcome(run):
        crashes = run.settings["UCX_TLS"] == "sm,self" and run.allocator == "vmm"
        return "segfault" if crashes or run.allocator == "graph" else "pass"

    report = Site(outcome, environment={"UCX_TLS": "sm,self"}).matrix(guard=True)
    assert change_of(report).keys() == {"UCX_TLS"} and report.guard.outcome == "no-cure"


def test_it_can_help_where_no_setting_does():
    def outcome(run):
        harmed = run.allocator == "async" and not run.cached
        return "corrupt" if harmed else cured_by_guard("vmm")(run)

    report = Site(outcome).matrix(guard=True)
    assert report.recommendation is None and report.verified_guard
    assert "nothing that was tried helps" not in screen(report)
    assert screen(report).endswith("--guard --format lmod")


def test_it_keeps_what_puts_users_on_ucx():
    def outcome(run):
        return crashes_off_ucx(run) if run.path != "UCX" else cured_by_guard("graph")(run)

    assert off_ucx(outcome).matrix(guard=True).verified_guard.variables == FORCING_UCX


def test_it_must_not_break_users_own_path():
    def outcome(run):
        if run.path != "UCX":
            return "corrupt" if run.guarded else "pass"
        return cured_by_guard("graph")(run)

    guard = off_ucx(outcome).matrix(guard=True).guard
    assert guard.outcome == "breaks" and "MPI's default path" in guard.summary


def test_it_must_hold_under_srun_and_is_not_taken_for_the_fix_there():
    site = Site(lambda run: (misses if run.srun else cured_by_guard)("graph")(run), hosts="ab")
    for survey in site.surveys.values():
        survey.slurm = SlurmTask(survey.host.name, "pmix")
    report = site.matrix(guard=True)
    assert report.guard.outcome == "cures-less" and "under srun" in report.guard.summary
    assert "srun-differs" not in {one.id for one in report.findings}


def test_a_host_that_lacks_it_is_named():
    site = Site(cured_by_guard("graph"), hosts="ab")
    site.surveys[1].guard = GuardAvailability(problem="it was not built")
    assert site.matrix(guard=True).guard.summary.endswith("on b, it was not built.")


def test_no_snippet_is_written_for_hosts_whose_paths_differ(cli):
    site = Site(cured_by_guard("graph"), DEAR, hosts="ab")
    site.surveys[1].guard = GuardAvailability(path="/elsewhere/libguard.abi3.so")
    report = site.matrix(guard=True)
    assert screen(report).endswith("each rank's program: ucxdiag guard --")
    assert "differs between hosts" in cli("recommend", report, "--guard").err


@pytest.mark.parametrize("asked", [False, True])
def test_a_site_that_preloads_it_is_told_so_and_its_control_runs_without(asked):
    site = Site(cured_by_guard("graph"))
    site.mpi_settings["guard"] = "preloaded"
    for survey in site.surveys.values():
        survey.guard = GuardAvailability(path=GUARD_PATH, in_use=True)
    report = site.matrix("default", guard=asked)
    assert (report.status, report.guard.outcome) == ("ok", "in-use")


def test_a_resumed_run_may_add_it_and_never_inherits_its_cells():
    earlier = proved()
    check_plan("earlier.json", Site().matrix(), earlier.plan)
    site = Site(breaks_async)
    assert site.matrix(guard=True, resume=earlier).guard.outcome == "breaks"


def test_a_diff_shows_that_it_stopped_working():
    later = Site(misses("graph"), DEAR, guard_says="unknown UCX").matrix(guard=True)
    changes = {one.name: one.new for one in compare_reports(proved(), later).advice}
    assert changes == {"Guard": "stood-aside"}


def test_redaction_hides_its_path_and_keeps_its_outcome(cli):
    report = proved()
    report.user, report.guard.paths = "proved", ["/home/ada/libguard.abi3.so"]
    guard = redact_report(report).guard
    assert guard.outcome == "proved" and "ada" not in guard.paths[0]
    assert "redacted" in cli("recommend", redact_report(report), "--guard").err


def test_a_reproducer_of_its_cell_preloads_it(cli, tmp_path):
    report = Site(leaves_graph).matrix(guard=True)
    guarded = cli("repro", report, "graph/guard=preloaded", "-o", tmp_path / "a").out
    assert guarded.endswith(" ucxdiag guard -- python3 repro.py\n")
    assert "guard=" not in (tmp_path / "a/run.sh").read_text()
    assert "guard --" not in cli("repro", report, "graph/site", "-o", tmp_path / "b").out


def test_it_cannot_become_the_recommendation_by_way_of_vary(cli):
    assert "use --guard" in cli("matrix", "--dry-run", "--vary", "guard=preloaded").err
