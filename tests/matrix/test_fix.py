"""The fix: which it is, what it costs, who should get it, and the site's own settings."""

import pytest
from simulated import (
    FORCING_UCX,
    OB1,
    Site,
    cache_costs,
    change_of,
    crashes_off_ucx,
    findings,
    misses,
    off_ucx,
    standings,
)

from ucxdiag.render.html import render_report_as_html
from ucxdiag.render.snippet_formats import FORMATS
from ucxdiag.render.snippets import render_snippet
from ucxdiag.render.terminal import render_report_as_text

NO_CACHE = {"UCX_MEMTYPE_CACHE": "n"}


def words(text):
    return " ".join(word for word in text.split() if word not in ("#", "--"))


def test_the_smallest_cure_is_chosen_and_confirmed():
    advice = Site(misses("vmm", "graph")).matrix("default").recommendation
    assert (advice.variables, advice.verified, advice.remaining) == (NO_CACHE, True, [])
    proof = advice.confirmation
    assert (proof.failures, proof.baseline_failures) == (0, proof.baseline_runs)


def test_a_cure_that_breaks_something_else_is_passed_over():
    def outcome(run):
        harmed = run.allocator == "async" and run.settings["UCX_MEMTYPE_CACHE"] == "n"
        return "corrupt" if harmed else misses("vmm")(run)

    assert change_of(Site(outcome).matrix()) == {"UCX_MEM_EVENTS": "no"}


def test_a_change_that_turns_a_crash_into_wrong_data_is_never_recommended():
    def outcome(run):
        if run.operation == "thread":
            return "segfault" if run.cached else "corrupt"
        return misses("vmm")(run)

    report = Site(outcome, ucx="1.16.0").matrix()
    assert change_of(report) is None and "export" not in render_snippet(report, "sh")
    screen = words(render_report_as_text(report))
    assert "Next: Upgrade to UCX 1.19 or later" in screen
    assert "Do not set `UCX_MEMTYPE_CACHE=n`" in screen


@pytest.mark.parametrize(
    ("missed", "ratio", "scope"),
    [
        (["graph"], 5.7, "affected-jobs"),
        (["graph"], 1.21, "affected-jobs"),
        (["graph"], 1.2, "site"),
        (["graph", "vmm"], 5.7, "site"),
    ],
)
def test_a_dear_fix_that_only_edge_allocators_need_is_opt_in(missed, ratio, scope):
    advice = Site(misses(*missed), cache_costs(ratio)).matrix().recommendation
    assert (advice.latency_ratio, advice.scope) == (ratio, scope)


def test_every_output_shows_the_cost_and_the_scope():
    report = Site(misses("graph"), cache_costs(5.7)).matrix()
    for text in [
        render_report_as_text(report),
        render_report_as_html(report),
        *(render_snippet(report, f) for f in FORMATS),
    ]:
        assert "5.7 times" in words(text)
        assert "opt-in module" in words(text)
    assert "sets it for every job" in words(render_snippet(report, "ucx-conf"))


def test_a_cost_that_could_not_be_measured_is_not_taken_for_none():
    site = Site(misses("graph"))
    site.surveys[1].cpus = site.surveys[0].cpus
    report = site.matrix()
    advice = report.recommendation
    assert (advice.latency_ratio, advice.scope) == (None, "affected-jobs")
    assert "was not measured" in words(render_snippet(report, "lmod"))


@pytest.mark.parametrize("first_runs", [[300, 1200], [100, 300]], ids=["slow", "lucky"])
def test_one_odd_run_does_not_set_the_cost(first_runs):
    times = iter(first_runs)
    site = Site(misses("graph"), lambda run: next(times, 300))
    assert site.matrix().recommendation.latency_ratio == 1


def needs_cache_off(**where):
    return Site(misses("vmm"), **where).matrix("default")


def test_a_setting_that_cures_something_is_needed():
    assert standings(needs_cache_off(environment=NO_CACHE)) == {"UCX_MEMTYPE_CACHE": "needed"}


def test_unsetting_is_judged_by_the_file_that_then_applies():
    def outcome(run):
        return "segfault" if run.settings.get("UCX_MEM_CUDA_HOOK_MODE") == "none" else "pass"

    mode = "UCX_MEM_CUDA_HOOK_MODE"
    site = Site(outcome, environment={mode: "bistro"}, conf={mode: "none"})
    assert standings(site.matrix("default")) == {mode: "needed"}


def test_a_variable_that_repeats_the_file_is_obsolete_only_while_the_file_stays():
    (judged,) = needs_cache_off(environment=NO_CACHE, conf=NO_CACHE).workarounds
    assert judged.standing == "obsolete"
    assert "Keep the line UCX_MEMTYPE_CACHE=n in ucx.conf" in judged.reason


def test_of_two_settings_that_stand_in_for_each_other_one_stays():
    report = needs_cache_off(environment={**NO_CACHE, "UCX_MEM_EVENTS": "no"})
    assert standings(report) == {"UCX_MEM_EVENTS": "obsolete", "UCX_MEMTYPE_CACHE": "needed"}


@pytest.mark.parametrize(
    ("name", "value", "site", "standing"),
    [
        ("UCX_TLS", "tcp,cuda", {}, "untested"),
        ("UCX_TLS", "tcp,cuda", {"hosts": "ab"}, "obsolete"),
        ("UCX_TLS", "rc,cuda", {"hosts": "ab"}, "untested"),
        ("UCX_IB_GPU_DIRECT_RDMA", "no", {"hosts": "ab"}, "untested"),
        ("UCX_IB_GPU_DIRECT_RDMA", "no", {"hosts": "ab", "rdma": True}, "obsolete"),
        ("UCX_CUDA_IPC_CACHE", "n", {"hosts": "ab"}, "untested"),
        ("UCX_RNDV_THRESH", "8192", {"hosts": "ab", "rdma": True}, "untested"),
        ("UCX_MEMTYPE_CACHE", "n", {}, "obsolete"),
    ],
)
def test_what_a_run_could_not_exercise_is_untested(name, value, site, standing):
    report = Site(environment={name: value}, **site).matrix("default")
    assert standings(report) == {name: standing}


@pytest.mark.parametrize(
    "axes", [{"allocators": ["driver"]}, {"operations": ["send"]}, {"orders": ["init-first"]}]
)
def test_a_narrowed_run_calls_nothing_obsolete(axes):
    report = Site(environment=NO_CACHE).matrix("default", **axes)
    assert standings(report) == {"UCX_MEMTYPE_CACHE": "untested"}


def test_a_repair_keeps_the_choice_of_network_where_that_is_enough():
    site = Site(
        lambda run: "segfault" if run.settings["UCX_TLS"] == "rc,sm" else "pass",
        environment={"UCX_TLS": "rc,sm"},
    )
    assert change_of(site.matrix()) == {"UCX_TLS": "rc,sm,cuda_copy,cuda_ipc"}


def test_a_choice_of_transports_is_unset_where_nothing_milder_helps():
    def outcome(run):
        limited = run.settings["UCX_TLS"] != "all"
        return "corrupt" if limited and run.allocator == "vmm" else "pass"

    report = Site(outcome, environment={"UCX_TLS": "rc,cuda"}).matrix()
    assert (change_of(report), standings(report)) == ({"UCX_TLS": None}, {"UCX_TLS": "harmful"})


def test_a_setting_of_a_module_that_is_absent_is_untested():
    site = Site(environment={"UCX_IB_GPU_DIRECT_RDMA": "no"})
    for survey in site.surveys.values():
        survey.host.ucx.settings[0].state = "unknown"
        survey.absent_modules = ["UCX_IB_GPU_DIRECT_RDMA"]
    assert standings(site.matrix()) == {"UCX_IB_GPU_DIRECT_RDMA": "untested"}


def test_a_users_path_that_works_is_left_alone():
    report = off_ucx(misses()).matrix()
    assert (report.site_mpi.path, report.site_mpi.works, change_of(report)) == (OB1, True, {})


def test_a_users_path_that_fails_is_sent_through_ucx():
    report = off_ucx(crashes_off_ucx).matrix()
    assert (report.status, change_of(report)) == ("critical", FORCING_UCX)
    assert report.site_mpi.cured_by_fix


def test_a_collective_that_fails_only_on_the_users_path_is_a_no_go():
    site = off_ucx(lambda run: crashes_off_ucx(run) if run.operation == "allreduce" else "pass")
    assert site.matrix().status == "critical"


def test_a_fix_that_breaks_the_users_path_is_not_offered_alone():
    def outcome(run):
        if run.path == "UCX":
            return misses("vmm")(run)
        return "pass" if run.cached or run.allocator == "host" else "corrupt"

    assert change_of(off_ucx(outcome).matrix()) in (None, {**NO_CACHE, **FORCING_UCX})


def test_the_fix_is_checked_on_every_kind_of_pair():
    def outcome(run):
        if run.path == "UCX" or run.between_hosts:
            return misses("vmm")(run)
        return "pass" if run.cached or run.allocator == "host" else "corrupt"

    assert change_of(off_ucx(outcome, hosts="aabb").matrix()) != NO_CACHE


def on_ucx_while(wanted, outcome, **more):
    """MPI chooses UCX by itself, as long as UCX_TLS has the wanted value."""

    def path(settings):
        return "UCX" if settings["UCX_TLS"] == wanted or "OMPI_MCA_pml" in settings else OB1

    return off_ucx(outcome, own_path=path, **more)


def test_a_fix_that_would_move_users_off_ucx_keeps_them_on_it():
    def outcome(run):
        spoilt = run.allocator == "vmm" and run.settings["UCX_TLS"] == "all"
        return "corrupt" if spoilt else crashes_off_ucx(run)

    report = on_ucx_while("all", outcome).matrix(vary={"UCX_TLS": ["^cuda_ipc"]})
    assert change_of(report) == {"UCX_TLS": "^cuda_ipc", "OMPI_MCA_pml": "ucx"}


def test_a_setting_that_keeps_users_on_ucx_is_needed():
    site = on_ucx_while(
        "tcp,cuda", crashes_off_ucx, hosts="ab", environment={"UCX_TLS": "tcp,cuda"}
    )
    assert standings(site.matrix("default")) == {"UCX_TLS": "needed"}


def test_users_path_is_cured_though_the_grid_keeps_a_warning():
    def outcome(run):
        return "corrupt" if run.allocator == "graph" else crashes_off_ucx(run)

    report = off_ucx(outcome).matrix()
    assert change_of(report) == FORCING_UCX
    assert report.recommendation.remaining == ["mpi/graph/after-traffic/send/site"]


def test_selecting_ucx_for_an_edge_allocator_alone_is_opt_in_if_dear():
    def outcome(run):
        return crashes_off_ucx(run) if run.allocator == "graph" else "pass"

    site = off_ucx(outcome, latency=lambda run: 900 if run.path == "UCX" else 300)
    advice = site.matrix().recommendation
    assert (advice.latency_ratio, advice.scope) == (3, "affected-jobs")


def test_a_dear_repair_is_opt_in_too_and_the_setting_is_not_called_harmful():
    site = Site(
        misses("graph"), cache_costs(5.7), environment={"UCX_MEMTYPE_CACHE": "y"}, conf=NO_CACHE
    )
    report = site.matrix()
    assert report.recommendation.scope == "affected-jobs"
    assert "harmful" not in standings(report).values()


def test_one_host_does_not_offer_a_varied_value_that_has_no_network():
    def outcome(run):
        return (
            "corrupt" if run.settings["UCX_TLS"] != "sm,cuda" and run.allocator == "vmm" else "pass"
        )

    site = Site(outcome, environment={"UCX_TLS": "rc,sm,cuda"})
    assert change_of(site.matrix(vary={"UCX_TLS": ["sm,cuda"]})) is None


def test_a_switch_that_was_tried_in_vain_is_not_the_next_step():
    def outcome(run):
        return "segfault" if run.operation == "allreduce" else "pass"

    report = Site(outcome, copier="libmpi.so.40(ompi_op_reduce+0x10)").matrix()
    assert "does not help" in findings(report)["mpi-not-cuda-aware"].next_step


def test_a_cure_on_some_pairs_only_is_not_called_a_cure():
    def outcome(run):
        return "segfault" if run.allocator == "vmm" and run.between_hosts else misses("vmm")(run)

    report = Site(outcome, hosts="aabb").matrix()
    assert "cures only some" in findings(report)["memtype-misdetect"].next_step


def test_a_setting_without_which_a_crash_is_silent_is_needed():
    def outcome(run):
        return "pass" if run.operation != "thread" else "corrupt" if run.cached else "segfault"

    report = Site(outcome, environment=NO_CACHE).matrix("default")
    assert standings(report) == {"UCX_MEMTYPE_CACHE": "needed"}


@pytest.mark.parametrize(
    ("name", "value", "skips"),
    [
        ("UCX_MEMTYPE_CACHE", "n", lambda run: run.allocator in ("graph", "pool-ptsz")),
        ("UCX_TLS", "tcp,cuda", lambda run: run.between_hosts),
    ],
)
def test_cells_that_were_skipped_make_nothing_obsolete(name, value, skips):
    site = Site(
        lambda run: "skipped" if skips(run) else "pass", hosts="aabb", environment={name: value}
    )
    assert standings(site.matrix("default")) == {name: "untested"}


def test_nor_do_those_of_a_lost_host():
    def outcome(run):
        if run.settings["UCX_TLS"] == "all":
            site.lost[2] = "as simulated"
        return "pass"

    site = Site(outcome, hosts="aab", environment={"UCX_TLS": "tcp,cuda"})
    assert standings(site.matrix("default")) == {"UCX_TLS": "untested"}


def test_a_resumed_run_judges_by_the_files_as_they_are_now():
    earlier = needs_cache_off(environment=NO_CACHE, conf=NO_CACHE)
    report = Site(misses("vmm"), environment=NO_CACHE).matrix("default", resume=earlier)
    assert standings(report) == {"UCX_MEMTYPE_CACHE": "needed"}


def test_a_test_aid_is_never_recommended():
    def path(settings):
        return "UCX" if "MPIR_CVAR_NOLOCAL" in settings else "MPICH's shared memory"

    report = off_ucx(crashes_off_ucx, vendor="MPICH", own_path=path).matrix()
    assert (report.status, change_of(report)) == ("critical", None)


def test_nor_is_one_that_the_user_varies():
    site = Site(lambda run: "pass" if "MPICH_NO_LOCAL" in run.settings else "corrupt")
    assert change_of(site.matrix(vary={"MPICH_NO_LOCAL": ["1"]})) is None


def test_nor_one_in_a_saved_report():
    report = Site(misses("vmm")).matrix()
    report.recommendation.set["MPIR_CVAR_NOLOCAL"] = "1"
    assert "export" not in render_snippet(report, "sh")
