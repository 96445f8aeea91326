"""A site against the bare stack: which settings are blamed, and what is left out to cure it."""

import itertools
import random

import pytest
from simulated import FORCING_UCX, OB1, Site, change_of, findings, misses, off_ucx, standings

from ucxdiag.model.stack import Gpu
from ucxdiag.render.terminal import render_report_as_text

DIRECT = ("rendezvous zero-copy write to remote", "cuda_ipc/cuda")
STAGED = ("multi-frag eager copy-in copy-out", "sysv/memory")
HARMLESS = {"UCX_LOG_LEVEL": "warn", "OMPI_MCA_btl": "self,smcuda", "UCC_TLS": "ucp"}


def screen(report):
    return " ".join(render_report_as_text(report, verbose=False).split())


def bare_cells(report):
    return [cell for cell in report.cells if cell.column == "bare"]


@pytest.mark.parametrize("preset", ["quick", "default", "full"])
def test_every_preset_runs_a_bare_stack_that_can_still_be_found(preset):
    kept = {"UCX_MODULE_DIR": "/opt/ucx", "OPAL_PREFIX": "/opt", "UCX_NET_DEVICES": "eth0"}
    report = Site(environment=HARMLESS | kept, conf={"UCX_TLS": "tcp,cuda"}).matrix(preset)
    assert report.status == "ok" and change_of(report) == {}
    assert bare_cells(report)[0].settings == dict.fromkeys(HARMLESS) | {"UCX_TLS": "all"}


@pytest.mark.parametrize(
    "name",
    [
        "UCX_ANY",
        "OMPI_MCA_any",
        "PMIX_MCA_any",
        "UCC_ANY",
        "HCOLL_ANY",
        "MPIR_CVAR_ANY",
        "NIXL_ANY",
    ],
)
@pytest.mark.parametrize("harm", ["abort", "corrupt"])
def test_a_harmful_setting_is_blamed_whatever_it_is_called(name, harm):
    site = Site(
        lambda run: harm if name in run.settings else "pass", environment=HARMLESS | {name: "1"}
    )
    report = site.matrix()
    assert (report.status, change_of(report)) == ("critical", {name: None})
    assert standings(report) == {name: "harmful"} and f"{name}=1" in screen(report)


@pytest.mark.parametrize("seed", range(20))
def test_the_fix_is_exactly_the_settings_that_each_do_harm(seed):
    chance = random.Random(seed)
    names = [f"UCX_SETTING_{number}" for number in range(8)]
    harmful = chance.sample(names, chance.randint(1, 3))
    victims = {name: chance.choice(["driver", "vmm", "graph", None]) for name in harmful}

    def outcome(run):
        is_hit = any(
            victims[name] in (None, run.allocator) for name in run.settings.keys() & victims
        )
        return "corrupt" if is_hit else "pass"

    report = Site(outcome, environment=dict.fromkeys(names, "1")).matrix()
    assert change_of(report) == dict.fromkeys(harmful)


def test_a_setting_is_found_where_the_bare_stack_fails_for_a_reason_of_its_own():
    def outcome(run):
        works = "OMPI_MCA_needed" in run.settings and "OMPI_MCA_coll" not in run.settings
        return "pass" if works or run.operation != "allreduce" else "corrupt"

    report = Site(outcome, environment={"OMPI_MCA_needed": "1", "OMPI_MCA_coll": "^cuda"}).matrix()
    assert change_of(report) == {"OMPI_MCA_coll": None}


def test_a_harmful_setting_and_a_missed_allocator_in_one_cell_are_both_cured():
    def outcome(run):
        return "corrupt" if "UCX_ANY" in run.settings else misses("vmm")(run)

    report = Site(outcome, environment={"UCX_ANY": "1"}).matrix(allocators=["vmm"])
    assert change_of(report) == {"UCX_ANY": None, "UCX_MEMTYPE_CACHE": "n"}


def test_a_harmful_setting_is_repaired_even_where_another_cure_would_cover_for_it():
    def outcome(run):
        return misses("graph", *["vmm"] * ("UCX_ANY" in run.settings))(run)

    report = Site(outcome, environment={"UCX_ANY": "1"}).matrix()
    assert change_of(report) == {"UCX_ANY": None, "UCX_MEMTYPE_CACHE": "n"}
    assert report.recommendation.edge_only == ["UCX_MEMTYPE_CACHE"]


def test_the_bare_stack_drops_the_network_devices_only_if_nothing_gets_through():
    site = Site(
        lambda run: "abort" if "UCX_NET_DEVICES" in run.settings else "pass",
        environment={"UCX_NET_DEVICES": "br0"},
    )
    report = site.matrix()
    assert change_of(report) == bare_cells(report)[0].settings == {"UCX_NET_DEVICES": None}


def test_a_crash_in_the_buffer_never_touches_the_network():
    site = Site(
        lambda run: "pass" if run.allocator == "host" else "segfault",
        environment={"UCX_NET_DEVICES": "eth0"},
    )
    site.matrix()
    assert not [
        change for *_, change in site.launches if {"UCX_NET_DEVICES", "UCX_TLS"} & {*change}
    ]


@pytest.mark.parametrize(
    "cure",
    [
        {"OMPI_MCA_coll_hcoll_enable": "0"},
        {"OMPI_MCA_coll_ucc_enable": "0"},
        {"OMPI_MCA_btl": "^uct"},
        {"UCX_TLS": "^cma"},
        {"UCX_NET_DEVICES": "eth1"},
    ],
)
def test_where_the_bare_stack_fails_too_one_part_is_left_out(cure):
    site = Site(lambda run: "pass" if cure.items() <= run.settings.items() else "corrupt")
    assert change_of(site.matrix(allocators=["driver"])) == cure


def test_among_cures_the_one_that_slows_nothing_is_taken():
    def outcome(run):
        is_cured = run.settings["UCX_TLS"] in ("^posix", "^cma")
        return "pass" if is_cured or run.operation != "allreduce" else "corrupt"

    site = Site(outcome, route=lambda run: STAGED if "posix" in run.settings["UCX_TLS"] else DIRECT)
    assert change_of(site.matrix()) == {"UCX_TLS": "^cma"}


def test_a_repair_that_only_restores_the_bare_stacks_wrong_data_is_offered_with_a_warning():
    def outcome(run):
        if "UCX_ANY" in run.settings:
            return "segfault"
        return "corrupt" if run.operation == "thread" else "pass"

    report = Site(outcome, environment={"UCX_ANY": "1"}).matrix()
    assert change_of(report) == {"UCX_ANY": None} and "gives wrong data with no error" in screen(
        report
    )


def staged_with(name):
    return lambda run: STAGED if name in run.settings or run.allocator == "async" else DIRECT


@pytest.mark.parametrize("seed", range(10))
def test_a_staged_route_is_a_warning_with_a_cure_whatever_the_timings_say(seed):
    chance = random.Random(seed)
    site = Site(
        route=staged_with("UCX_ANY"),
        bandwidth=lambda run: chance.uniform(1, 200),
        environment=HARMLESS | {"UCX_ANY": "1"},
        hosts="ab",
    )
    report = site.matrix()
    assert (report.status, change_of(report)) == ("warning", {"UCX_ANY": None})
    assert not any("async" in cell for cell in findings(report)["slow-path"].cells)


def test_the_screen_shows_the_speed_and_the_route_of_both():
    site = Site(
        route=staged_with("UCX_ANY"),
        bandwidth=lambda run: 0.1 if "UCX_ANY" in run.settings else 200,
        environment={"UCX_ANY": "1"},
    )
    assert (
        "0.10 GB/s, copied through UCX's buffers. With none of the site's variables: 200 GB/s, "
        "directly by CUDA IPC"
    ) in screen(site.matrix())


def noisy(seed, speed):
    """One timing in five is ten times too slow, as on a host where other work comes and goes."""
    chance = random.Random(seed)
    return lambda run: speed(run) / (10 if chance.random() < 0.2 else 1)


def test_with_no_route_to_go_by_noise_hardly_ever_raises_or_hides_a_warning():
    def count_warnings(slowdown):
        def speed(run):
            return 100 / (slowdown if "UCX_ANY" in run.settings else 1)

        sites = (
            Site(bandwidth=noisy(seed, speed), environment={"UCX_ANY": "1"}) for seed in range(200)
        )
        return sum(site.matrix(allocators=["driver"]).status != "ok" for site in sites)

    assert count_warnings(1.5) == 0
    assert count_warnings(20) >= 197


def test_a_setting_that_only_lowers_the_bandwidth_is_blamed():
    site = Site(
        bandwidth=lambda run: 5 if "UCX_ANY" in run.settings else 100,
        environment=HARMLESS | {"UCX_ANY": "1"},
    )
    report = site.matrix()
    assert change_of(report) == {"UCX_ANY": None}
    assert "UCX_ANY unset" in findings(report)["slow-path"].next_step


def test_a_setting_that_slows_mpis_default_path_is_blamed():
    site = off_ucx(
        misses(),
        bandwidth=lambda run: 5 if run.path == OB1 and "OMPI_MCA_btl" in run.settings else 100,
        environment={"OMPI_MCA_btl": "self,tcp"},
    )
    report = site.matrix()
    assert (report.status, change_of(report)) == ("warning", {"OMPI_MCA_btl": None})


def test_a_cure_for_the_default_path_must_not_break_the_cells_over_ucx():
    def outcome(run):
        is_set = "OMPI_MCA_btl" in run.settings
        return "corrupt" if is_set == (run.path == OB1) and run.allocator == "vmm" else "pass"

    report = off_ucx(outcome, environment={"OMPI_MCA_btl": "self,tcp"}).matrix()
    assert "OMPI_MCA_btl" not in (change_of(report) or {})


def test_a_slow_operation_that_cannot_be_timed_still_gets_its_cure():
    site = Site(route=staged_with("UCX_ANY"), environment={"UCX_ANY": "1"})
    assert change_of(site.matrix("default", operations=["thread"])) == {"UCX_ANY": None}


def test_a_value_that_forcing_ucx_would_hide_is_tested():
    site = Site(
        lambda run: "abort" if run.path != "UCX" else "pass",
        mpi_settings=FORCING_UCX | {"OMPI_MCA_osc": "typo"},
        own_path=lambda settings: "none" if "OMPI_MCA_osc" in settings else "UCX",
    )
    report = site.matrix()
    assert (report.status, change_of(report)) == ("critical", {"OMPI_MCA_osc": None})


def two_gpus(peers, name="H100"):
    return [
        Gpu(name=name, uuid=uuid, memory_free=80 << 30, peers=[1 - index] if peers else [])
        for index, uuid in enumerate("xy")
    ]


@pytest.mark.parametrize(
    ("site", "status"),
    [
        ({}, "warning"),
        ({"cuda": {"gpus": two_gpus(peers=True)}}, "warning"),
        ({"cuda": {"gpus": two_gpus(peers=False)}}, "ok"),
        ({"cuda": {"gpus": two_gpus(peers=True, name="H100 MIG 1g.10gb")}}, "ok"),
        ({"hosts": "ab"}, "ok"),
    ],
)
def test_plain_memory_has_to_use_ipc_where_the_hardware_allows_it(site, status):
    assert Site(route=lambda run: STAGED, **site).matrix().status == status


def test_what_is_in_the_way_of_ipc_is_named():
    site = Site(route=lambda run: STAGED)
    for (rank, survey), gpu in zip(site.surveys.items(), two_gpus(peers=False), strict=True):
        survey.host.cuda.gpus, survey.namespaces = [gpu], {"PID": rank, "IPC": 7}
    summary = findings(site.matrix())["slow-path"].summary
    assert "separate PID namespaces, and a rank cannot see its peer's GPU" in summary


def test_a_cost_near_the_limit_is_timed_again_and_then_called_unclear():
    times = itertools.cycle([300, 270, 300, 540, 300, 360])
    report = Site(misses("graph"), lambda run: next(times)).matrix()
    assert report.recommendation.scope == "affected-jobs"
    assert "the timings were noisy (0.9 to 1.8 times)" in screen(report)


def test_one_noisy_timing_does_not_decide_who_gets_the_fix():
    times = iter([300, 540, 300, 540])
    report = Site(misses("graph"), lambda run: next(times, 300)).matrix()
    assert (report.recommendation.scope, report.recommendation.latency.is_clear) == ("site", True)
