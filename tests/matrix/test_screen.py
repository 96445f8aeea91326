"""The first screen: its size, its shape and its words."""

import itertools
import re
from pathlib import Path

import pytest
from simulated import Site, cache_costs, crashes_off_ucx, misses, off_ucx
from support import rows_labelled, verdict_line

from ucxdiag.axes import ALLOCATORS
from ucxdiag.explain import explain_text
from ucxdiag.files.last_report import get_last_report_path
from ucxdiag.render.terminal import render_report_as_text

RARE = [name for name, one in ALLOCATORS.items() if one.edge]
JARGON = re.compile(
    r"\b(cells?|edge|core allocators?|bare|users' (path|jobs)|as the site is set"
    r"|(tried|drop) \d|REPORT)\b"
)


def old_release(run):
    is_broken = run.operation == "thread" and run.allocator != "host"
    return "corrupt" if is_broken else misses(*RARE)(run)


SITES = {
    "healthy": Site(),
    "current UCX": Site(misses(*RARE), cache_costs(6)),
    "older UCX": Site(old_release, cache_costs(6), ucx="1.18.1"),
    "oldest UCX": Site(misses(*RARE, "driver-dlsym", "async", "vmm"), cache_costs(6)),
    "with its fix": Site(misses(*RARE), environment={"UCX_MEMTYPE_CACHE": "n"}),
    "no InfiniBand": off_ucx(lambda run: misses(*RARE)(run) if run.path == "UCX" else "pass"),
    "crashes by default": off_ucx(crashes_off_ucx),
    "slow": Site(route=lambda run: ("software emulation", "tcp/lo")),
    "cannot start": Site(
        lambda run: "abort" if "UCX_ANY" in run.settings else "pass", environment={"UCX_ANY": "1"}
    ),
    "no GPU": Site(cuda={"gpus": []}),
    "sweep": Site(lambda run: misses(*(["vmm"] if "b" in run.hosts else []))(run), hosts="aabbcc"),
}


def screen_of(report):
    return render_report_as_text(report, get_last_report_path(), verbose=False)


@pytest.mark.parametrize("preset", ["quick", "default"])
@pytest.mark.parametrize("name", SITES)
def test_it_fits_needs_no_manual_and_ends_with_a_command(name, preset):
    report = SITES[name].matrix(preset)
    screen = screen_of(report)
    lines = screen.splitlines()
    # Under Open MPI, a note takes one more line.
    assert len(lines) <= 29 and max(map(len, lines)) <= 80, screen
    assert not JARGON.search(screen), screen
    assert verdict_line(screen).startswith(report.status.upper())
    assert re.fullmatch(r"(Next)? +(ucxdiag|mpiexec|scontrol) [^`]+", lines[-1]), screen


def test_the_grid_shows_which_settings_crash_which_memory_and_names_each_once():
    screen = screen_of(SITES["current UCX"].matrix("default"))
    grid = [re.split(r" {2,}", line.strip()) for line in screen.split("\n\n")[1].splitlines()]
    assert grid[0] == ["UCX_MEMTYPE_CACHE", "as set", "y", "n", "y", "n"]
    assert grid[1] == ["GPU memory from", "UCX_MEM_EVENTS", "as set", "yes", "yes", "no", "no"]
    assert ["runtime, driver", "cudaMalloc", *["ok"] * 5] in grid
    assert ["pitched", "cudaMalloc3D", "CRASH", "crash", "ok", "ok", "ok"] in grid
    assert [len(re.findall(rf"\b{name}\b", screen)) for name in RARE] == [1] * len(RARE)
    labels = re.findall(r"^(\w+):? ", screen.split("\n\n")[-1], re.MULTILINE)
    assert labels == ["WARNING", "Result", "Cause", "Fix", "Cost", "Next"]
    assert rows_labelled("Next", screen) == "ucxdiag recommend --format lmod"


def test_a_varied_setting_gets_a_column_under_its_value():
    def outcome(run):
        return "corrupt" if run.settings.get("UCX_ANY") == "bad" else "pass"

    screen = screen_of(
        Site(outcome).matrix(allocators=["driver"], vary={"UCX_ANY": ["good", "bad"]})
    )
    assert re.search(r"UCX_ANY +as set +good +bad\ndriver +cudaMalloc +ok +ok +corrupt\n", screen)


def test_advice_is_for_this_mpi_alone_and_not_for_what_is_set():
    def outcome(run):
        return "segfault" if run.operation == "allreduce" else "pass"

    def advice(**site):
        report = Site(outcome, copier="libmpi.so(op+0x1)", **site).matrix(allocators=["driver"])
        return rows_labelled("Fix", screen_of(report))

    mpich = advice(vendor="MPICH", mpi_settings={})
    assert "MPIR_CVAR_ENABLE_GPU=1" in mpich
    assert not re.search("OMPI|Open MPI|MV2|I_MPI|Cray", mpich)
    already = advice(vendor="MPICH", mpi_settings={"MPIR_CVAR_ENABLE_GPU": "1"})
    assert "MPIR_CVAR_ENABLE_GPU" not in already and "--with-cuda" in already


@pytest.mark.parametrize("name", ["current UCX", "older UCX", "slow"])
def test_explain_takes_neither_the_grid_nor_the_launchers_notice_for_a_crash(name):
    dashes = "-" * 74
    log = (
        f"{screen_of(SITES[name].matrix())}"
        "Note      mpiexec calls status 1 an aborted job, but ucxdiag ended normally.\n"
        f"{dashes}\nPrimary job  terminated normally, but 1 process returned\n"
        f"a non-zero exit code. Per user-direction, the job has been aborted.\n{dashes}\n{dashes}\n"
        "mpiexec detected that one or more processes exited with non-zero status, thus causing\n"
        "the job to be terminated. The first process to do so was:\n\n"
        f"  Process name: [[28670,1],0]\n  Exit code:    1\n{dashes}\n"
    )
    assert [found.id for found in explain_text(log)] == ["no-fault"]
    crash = "job.sh: line 7: 4242 Segmentation fault      ./solver\n"
    assert explain_text(log + crash)[0].severity == "critical"


@pytest.mark.parametrize("reverse", [False, True])
def test_diff_has_the_same_shape_and_says_each_thing_once(reverse, cli):
    old = SITES["with its fix"].matrix("default")
    new = Site(
        lambda run: "skipped" if run.allocator == "cupy" else misses(*RARE, "vmm")(run)
    ).matrix()
    screen = cli("diff", *([new, old] if reverse else [old, new])).out
    lines = screen.splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 80 and not JARGON.search(screen), screen
    assert re.search(r"vmm.* crash +ok$" if reverse else r"vmm.* ok +CRASH$", screen, re.MULTILINE)
    assert ("not checked -> needed" if reverse else "needed -> not checked") in screen
    assert cli("diff", old, new, "--verbose").out.count("as simulated") == 1


@pytest.mark.parametrize(
    ("times", "cost"),
    [
        ([300, 290], "Small host messages are no slower."),
        ([300, 1500], "take 5.0 times as long. "),
        ([300, 1500, 300, 3000], "but the timings were noisy"),
    ],
)
def test_the_cost_is_a_plain_sentence_that_admits_noise(times, cost):
    with_fix = itertools.cycle(times[1::2])
    report = Site(misses("graph"), lambda run: 300 if run.cached else next(with_fix)).matrix()
    assert cost in rows_labelled("Cost", screen_of(report))


def test_a_run_without_mpi_names_no_mpi():
    report = Site().matrix()
    report.plan.transports = ["nixl"]
    screen = render_report_as_text(report, Path("pod.json"), verbose=False)
    assert "Open MPI" not in screen and "mpiexec" not in screen
    assert "ucxdiag matrix --baseline pod.json" in screen


@pytest.mark.parametrize(("with_fix", "is_told"), [(57, True), (90, False)])
def test_the_cost_tells_of_a_fall_in_bandwidth_that_a_baseline_would_count(with_fix, is_told):
    report = Site(misses("graph"), bandwidth=lambda run: 100 if run.cached else with_fix).matrix()
    cost = rows_labelled("Cost", screen_of(report))
    assert (f"bandwidth falls to {with_fix}%" in cost) == is_told
