"""The released contract of `watch`, the guard and the buffer functions, where it needs a real UCX.

tests/released/released_support.py has the rules for these tests. The `pip` stack's UCX misses
buffers from `cuMemAllocAsync_ptsz`.
"""

import json
import shutil
from pathlib import Path

import pytest
from released.released_support import FIXTURES, assert_kept, checked, finding_ids

STACK = "pip"
MPIEXEC = ["mpiexec", "-n", "2"]
PROGRAMS = FIXTURES / "released/programs"
CACHE_OFF = {"UCX_MEMTYPE_CACHE": "n"}
#: Stacks have no pytest. This one's folder goes last, so that it replaces nothing of theirs.
PYTEST = f"""
import sys
sys.path.append({str(Path(pytest.__file__).parents[1])!r})
import pytest
sys.exit(pytest.main(["-q", "-p", "no:hypothesispytest", "users_tests.py"]))
"""


def place(word):
    """Return `file:line` for the line of app.c whose comment is this word."""
    lines = (PROGRAMS / "app.c").read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if f"/* {word} */" in line)
    return f"app.c:{number}"


@pytest.fixture(scope="module")
def app(stack, tmp_path_factory):
    program = tmp_path_factory.mktemp("released") / "app"
    built = stack(STACK, "mpicc", "-g", PROGRAMS / "app.c", "-o", program, "-lcuda", "-ldl")
    assert built.returncode == 0, built.stderr
    return program


@pytest.fixture(scope="module")
def library(stack):
    return stack(STACK, "ucxdiag", "guard", "--path").stdout.strip()


@pytest.fixture
def run(stack, tmp_path):
    return lambda *command, env=None: stack(STACK, *command, env=env, cwd=tmp_path)


@pytest.fixture
def watch(run, app, tmp_path):
    """Watch one case of app.c, and return the finished process and its JSON."""

    def watch_case(case, *options):
        done = run("ucxdiag", "watch", "--json", "w.json", *options, "--", *MPIEXEC, app, case)
        return done, checked("watch", (tmp_path / "w.json").read_text())

    return watch_case


def test_watch_passes_a_sound_program(watch):
    done, found = watch("healthy")
    assert done.returncode == 0
    counts = {"ranks_watched": 2, "buffers_checked": 4, "gpu_buffers_checked": 2}
    assert_kept({"status": "ok", "program_exit": 0, "buffers": [], "stacks": []} | counts, found)


def test_watch_is_critical_where_the_program_fails(watch):
    done, found = watch("fails")
    assert done.returncode == 2
    assert_kept({"status": "critical", "program_exit": 42, "buffers": []}, found)


def test_watch_names_a_missed_buffer_and_the_program_goes_on(watch):
    done, found = watch("missed")
    assert (done.returncode, finding_ids(found)) == (2, ["memtype-misdetect"])
    buffer = {
        "size": 4096,
        "problem": "taken-for-host",
        "actual": "cuda",
        "used_at": [place("missed"), place("caller")],
        "allocator": "cuMemAllocAsync_ptsz",
        "allocated_at": [place("allocation")],
    }
    buffers = [buffer | {"rank": 0, "call": "MPI_Send"}, buffer | {"rank": 1, "call": "MPI_Recv"}]
    assert_kept({"status": "critical", "program_exit": 0, "buffers": buffers}, found)
    assert all(int(named["address"], 16) and named["stack"] for named in found["buffers"])
    assert "UCX_MEMTYPE_CACHE=n" in " ".join(found["advice"])
    assert done.stdout.count("is done\n") == 2 and "CRITICAL" not in done.stdout
    assert "CRITICAL" in done.stderr and place("missed") in done.stderr


@pytest.mark.parametrize(
    ("case", "rank", "problem", "finding"),
    [
        ("stale", 0, "taken-for-gpu", "memtype-misdetect"),
        ("unmapped", 0, "unmapped", "bad-buffer"),
        ("read-only", 1, "read-only", "bad-buffer"),
        ("overrun", 0, "overrun", "bad-buffer"),
    ],
)
def test_watch_names_each_problem(watch, case, rank, problem, finding):
    done, found = watch(case)
    assert (done.returncode, finding_ids(found)) == (2, [finding])
    buffer = found["buffers"][0]
    assert_kept({"rank": rank, "problem": problem, "actual": "host"}, buffer)
    assert buffer["used_at"][0] == place(case)


def test_watch_shows_where_each_rank_was_at_the_timeout(watch):
    done, found = watch("deadlock", "--timeout", "8")
    assert (done.returncode, finding_ids(found)) == (2, ["send-deadlock"])
    stacks = [{"rank": rank, "call": "MPI_Send", "at": [place("deadlock")]} for rank in (0, 1)]
    assert_kept({"program_exit": None, "stacks": stacks}, found)


def test_each_way_to_use_the_guard_cures_a_crash(run, app, library):
    guard = ["ucxdiag", "guard", "--"]
    assert run(*MPIEXEC, app, "missed").returncode != 0
    for prefix in (
        [*MPIEXEC, *guard],
        [*guard, *MPIEXEC],
        [*MPIEXEC, "env", f"LD_PRELOAD={library}"],
    ):
        done = run(*prefix, app, "missed")
        assert (done.returncode, done.stdout.count("is done")) == (0, 2), prefix


def test_the_c_function_returns_0_and_cures_the_buffer(run, app, library):
    done = run(*MPIEXEC, app, "missed", library)
    assert (done.returncode, done.stdout.count("notify returned 0\n")) == (0, 2), done.stderr


def test_the_pytest_fixture_with_check_buffer_and_notify_buffer(run, tmp_path):
    shutil.copy(PROGRAMS / "users_tests.py", tmp_path)
    done = run(*MPIEXEC, "python", "-c", PYTEST)
    assert (done.returncode, done.stdout.count("2 passed")) == (0, 2), done.stdout


def test_the_pytest_fixture_skips_where_there_is_no_mpi(run, tmp_path):
    shutil.copy(PROGRAMS / "users_tests.py", tmp_path)
    done = run("python", "-c", PYTEST, env={"MPI4PY_LIBMPI": "/missing/libmpi.so"})
    assert (done.returncode, done.stdout.count("2 skipped")) == (0, 1), done.stdout


def test_try_shows_the_guard_beside_the_fix(run, app, library):
    done = run("ucxdiag", "try", "--guard", "--format", "json", "--", *MPIEXEC, app, "missed")
    found = checked("try", done.stdout)
    assert (done.returncode, finding_ids(found)) == (2, ["memtype-misdetect"])
    assert (found["recommendation"]["set"], found["guard"]["settings"]) == (CACHE_OFF, {})
    assert_kept({"verified": True, "library": library}, found["guard"])
    assert [buffer["used_at"][0] for buffer in found["buffers"]] == [place("missed")] * 2
    for settings in CACHE_OFF, {"LD_PRELOAD": library}:
        (tally,) = (tally for tally in found["runs"] if tally["settings"] == settings)
        confirmation = {"verdict": "confirmed", "witnessed": True}
        assert_kept({"failures": 0, "overridden": [], "confirmation": confirmation}, tally)
        assert tally["detection_ns"] > 0


@pytest.fixture
def matrix(run, tmp_path):
    """Send one kind of missed buffer, and return the exit status and the report."""

    def run_matrix(*options, prefix=()):
        axes = ["--transport", "mpi", "--allocator", "async-ptsz", "--order", "after-traffic"]
        words = ["matrix", *axes, "--operation", "send", "--json", "r.json", *options]
        done = run(*MPIEXEC, *prefix, "ucxdiag", *words)
        return done.returncode, json.loads((tmp_path / "r.json").read_text())

    return run_matrix


def test_matrix_proves_the_guard_and_recommend_writes_it(matrix, run, app, library):
    status, report = matrix("--preset", "quick", "--guard")
    # The failure of a named allocator has been critical since 0.4.0, as the changelog says.
    assert (status, report["recommendation"]["set"]) == (2, CACHE_OFF)
    case = "mpi/async-ptsz/after-traffic/send"
    fix = {"unset": [], "verified": True, "fixes": [f"{case}/site"], "scope": "affected-jobs"}
    assert_kept({"outcome": "proved", "paths": [library], "fix": fix}, report["guard"])
    assert report["guard"]["fix"]["set"] == {}
    assert report["guard"]["fix"]["latency_ratio"] > 0
    (cell,) = (cell for cell in report["cells"] if cell["id"] == f"{case}/guard=preloaded")
    assert (cell["settings"], cell["column"]) == ({"guard": "preloaded"}, "guard=preloaded")
    assert_kept({"site": False, "purpose": "fix", "verdict": "pass", "guard_said": ""}, cell)

    script = 'eval "$(ucxdiag recommend r.json --guard)" && exec "$@"'
    assert run("sh", "-c", script, "sh", *MPIEXEC, app, "missed").returncode == 0


def test_matrix_switches_a_preloaded_guard_off_for_the_control(matrix):
    status, report = matrix(prefix=["ucxdiag", "guard", "--"])
    assert status == 0
    assert_kept({"plan": {"guard": False}, "guard": {"outcome": "in-use", "fix": None}}, report)
    (control,) = (cell for cell in report["cells"] if cell["purpose"] == "control")
    assert control["id"] == "mpi/async-ptsz/after-traffic/send/UCX_MEM_CUDA_HOOK_MODE=reloc"
    assert control["settings"] == {"UCX_MEM_CUDA_HOOK_MODE": "reloc", "guard": None}
    assert control["verdict"] == "segfault"
