"""The ledger of `ucxdiag watch`: its totals are the program's payload, however the program ends."""

import json
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import pytest
from matrix_support import CLEAN_EXIT, MPIEXEC, PROGRAMS, RECENT
from rig.cache import require
from rig.namespaces import require_namespaces
from rig.runner import finish
from support import wait_for
from watch_support import build_ucp_program

SCENES, CALLS, NIXL = (
    PROGRAMS / name for name in ("route_scenes.c", "route_calls.c", "route_nixl.py")
)
MIB = 1 << 20
#: The sizes that route_calls.c and route_ucp.c send.
SIZES = (8, 3000, 40_000, 600_000)
#: For each line of route_calls.c, how many messages of each size it sends.
SENDS = dict.fromkeys(["send", "ssend", "bsend", "sendrecv", "vector", "contiguous"], 2)
SENDS |= {"window": 16, "persistent": 16, "threads": 6}
ONE_SIDED = {"put": 2, "get": 2}
TWO_LINES = {(0, "small"): (300, 3), (0, "large"): (1_200_000, 3)}
#: What each line of route_nixl.py moves, in bytes and messages.
NIXL_TOTAL = (24 * MIB, 6)


def name_lines(source):
    """Return the word in the comment that ends each line, by `file:line`."""
    lines = enumerate(source.read_text().splitlines(), 1)
    ends = ((at, re.search(r"\S +(?:/\*|#|!) (\w+)(?: \*/)?$", text)) for at, text in lines)
    return {f"{source.name}:{at}": end[1] for at, end in ends if end}


def add_up(result, source, *, only_marked=False):
    """Return the bytes and messages by rank and line. A line with a comment goes by its word."""
    words, totals = name_lines(source), defaultdict(lambda: (0, 0))
    for row in result["routes"]:
        (place,) = row["used_at"] or ["unknown"]
        if place in words or not only_marked:
            size, messages = totals[key := (row["rank"], words.get(place, place))]
            totals[key] = (size + row["sent_bytes"], messages + row["messages"])
    return dict(totals)


def expect_calls(repeats):
    """Return the totals of route_calls.c, in which rank 1's messages are 8 bytes longer."""
    return {
        (rank, word): (times * sum(size + 8 * rank for size in SIZES), times * len(SIZES))
        for rank in (0, 1)
        for word, times in repeats.items()
    }


def assert_ran(result):
    assert result["program_exit"] == 0, result["process"].stdout + result["process"].stderr


def list_unknown(result):
    return [row for row in result["routes"] if row["kind"] == "unknown"]


# This MPICH has no CUDA support.
@pytest.mark.parametrize(
    ("name", "memory"),
    [
        ("ompi4-ucx1.12", "host"),
        ("ompi4-ucx1.12", "gpu"),
        ("ompi4-ucx1.22", "host"),
        ("ompi5-ucx1.22", "gpu"),
        ("mpich-ucx1.12", "host"),
        ("mpich-ucx1.22", "host"),
    ],
)
def test_each_way_to_send_counts_its_payload_on_a_known_route(watch, scene, name, memory):
    result = watch(name, *scene(name, memory, source=CALLS))
    assert_ran(result)
    assert add_up(result, CALLS) == expect_calls(SENDS)
    assert {row["memory"] for row in result["routes"]} == {"cuda" if memory == "gpu" else "host"}
    assert list_unknown(result) == []


@pytest.mark.parametrize(
    ("name", "memory"),
    [
        ("ompi4-ucx1.12", "host"),
        (RECENT, "gpu"),
        ("ompi5-ucx1.22", "host"),
        ("mpich-ucx1.22", "host"),
    ],
)
def test_puts_and_gets_count_at_the_rank_that_asks(watch, scene, name, memory):
    result = watch(name, *scene(name, memory, source=CALLS), "one-sided")
    assert_ran(result)
    assert add_up(result, CALLS, only_marked=True) == expect_calls(ONE_SIDED)


def test_what_mpich_sends_by_itself_is_counted_and_has_an_unknown_route(watch, scene):
    name = "mpich-ucx1.22"
    result = watch(name, *scene(name, "host", source=CALLS), env={"MPIR_CVAR_NOLOCAL": "0"})
    assert_ran(result)
    assert add_up(result, CALLS) == expect_calls(SENDS)
    routes = {(row["kind"], row["reason"]) for row in result["routes"]}
    assert routes == {("unknown", "MPI did not give it to UCX")}


def test_an_old_ucx_gives_totals_and_says_why_it_gives_no_route(watch, scene):
    name = "ompi4-ucx1.9"
    result = watch(name, *scene(name, "stream", source=SCENES), "gpu", "gpu", str(8 * MIB), "4")
    assert add_up(result, SCENES) == {(0, "stream"): (32 * MIB, 4)}
    (row,) = result["routes"]
    assert (row["kind"], row["lanes"], result["exit"]) == ("unknown", [], 3)
    assert result["ids"] == ["route-unknown"]
    assert "this UCX is older than" in row["reason"]
    assert f"unknown: {row['reason']}" in " ".join(result["process"].stderr.split())


@pytest.mark.parametrize("name", [RECENT, "mpich-ucx1.20"])
def test_two_lines_of_fortran_are_told_apart(watch, stack, tmp_path, name):
    source = PROGRAMS / "route_fortran.f90"
    compiler = require("gfortran", "to build a Fortran program")
    env = {"OMPI_FC": compiler, "MPICH_FC": compiler}
    built = stack(name, "mpifort", "-g", source, env=env, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    assert add_up(watch(name, *MPIEXEC, "./a.out"), source) == TWO_LINES


@pytest.mark.parametrize(
    ("launcher", "program"), [(MPIEXEC, "route_mpi4py.py"), ([], "route_ucxx.py")]
)
def test_two_lines_of_python_are_told_apart(watch, stack, tmp_path, launcher, program):
    # The folder's name is what tells an installed package from the user's own code.
    find = "import importlib.util as u; print(u.find_spec('ucxx').origin)"
    found = Path(stack(RECENT, "python", "-c", find).stdout.strip())
    (packages := tmp_path / "site-packages").symlink_to(found.parents[1])
    result = watch(RECENT, *launcher, "python", PROGRAMS / program, env={"PYTHONPATH": packages})
    assert_ran(result)
    assert add_up(result, PROGRAMS / program) == TWO_LINES
    assert list_unknown(result) == []


@pytest.mark.parametrize(
    ("name", "memory"), [("ucx1.12", "host"), ("ucx1.22", "host"), ("ucx1.22", "gpu")]
)
def test_each_way_to_send_in_ucp_counts_its_payload(watch, stack, tmp_path, name, memory):
    source = PROGRAMS / "route_ucp.c"
    build_ucp_program(stack, name, source, tmp_path)
    result = watch(name, "./a.out", memory)
    assert_ran(result)
    total = (sum(SIZES), len(SIZES))
    assert add_up(result, source) == {(0, word): total for word in ("tag", "iov", "put", "get")}
    assert list_unknown(result) == []


@pytest.mark.parametrize("name", ["nixl", "nixl0.9"])
def test_nixl_counts_at_the_rank_that_asks_and_leaves_out_notifications(watch, name):
    env = {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on", **CLEAN_EXIT}
    result = watch(name, "python", NIXL, "READ", "WRITE", env=env)
    assert_ran(result)
    assert add_up(result, NIXL) == {(1, "read"): NIXL_TOTAL, (1, "write"): NIXL_TOTAL}
    routes = {(row["kind"], *row["lanes"]) for row in result["routes"]}
    assert (routes, result["exit"]) == ({("zero-copy", "cuda_ipc/cuda")}, 0)


@pytest.mark.parametrize("ending", ["_exit", "segfault", "sigkill"])
def test_the_ledger_is_exact_after_a_rank_ends_abruptly(watch, scene, ending):
    result = watch(RECENT, *scene(RECENT, ending, source=SCENES), "gpu", "gpu", str(MIB), "5")
    assert result["program_exit"] != 0
    assert add_up(result, SCENES) == {(0, "stream"): (5 * MIB, 5)}
    assert [(row["kind"], *row["lanes"]) for row in result["routes"]] == [
        ("zero-copy", "cuda_ipc/cuda")
    ]


@pytest.mark.parametrize(
    ("ending", "has_local_disk"),
    [("stream", False), ("_exit", False), ("segfault", False), ("sigkill", True)],
)
def test_the_ledger_is_exact_where_the_shared_folder_cannot_be_mapped(
    watch, stack, scene, tmp_path, ending, has_local_disk
):
    # Like NFS and Lustre, ramfs is not among the local file systems on which mapping is safe.
    require_namespaces()
    (folder := tmp_path / "ramfs").mkdir()
    mount = ["unshare", "--mount", "sh", "-c", 'mount -t ramfs none "$0" && exec "$@"', folder]
    command = [*scene(RECENT, ending, source=SCENES), "gpu", "gpu", str(MIB), "5"]
    env = {"UCXDIAG_SHARED_DIR": folder} | ({} if has_local_disk else {"TMPDIR": folder})
    result = watch(RECENT, *command, env=env, runner=partial(stack, RECENT, *mount))
    assert add_up(result, SCENES) == {(0, "stream"): (5 * MIB, 5)}
    assert [row["kind"] for row in result["routes"]] == ["zero-copy"]


def test_thousands_of_sends_that_are_under_way_at_once_keep_their_route(watch, scene):
    result = watch(RECENT, *scene(RECENT, "flood", source=SCENES), "gpu", "gpu", str(MIB), "2000")
    assert add_up(result, SCENES, only_marked=True) == {(0, "flood"): (2000 * MIB, 2000)}
    assert (list_unknown(result), result["exit"]) == ([], 0)


def test_an_accumulate_counts_once_although_mpi_reads_and_writes(watch, scene):
    command = [*scene(RECENT, "accumulate", source=SCENES), "host", "host", str(MIB), "3"]
    result = watch(RECENT, *command)
    assert_ran(result)
    assert add_up(result, SCENES, only_marked=True) == {(0, "sum"): (3 * MIB, 3)}


def test_the_json_is_refreshed_while_a_server_runs(stack, scene, tmp_path):
    path = tmp_path / "watch.json"
    server = [*scene(RECENT, "serve", source=SCENES), "host", "host", "1000", "5"]
    process = stack.popen(RECENT, "ucxdiag", "watch", "--json", path, "--", *server, cwd=tmp_path)

    def has_counted(messages):
        # A reader must never find half a file, so an error in parsing it fails the test.
        result = json.loads(path.read_text()) if path.exists() else {"routes": []}
        return add_up(result, SCENES) == {(0, "stream"): (1000 * messages, messages)} and result

    try:
        assert wait_for(lambda: has_counted(5))["running"] is True
        (tmp_path / "again").touch()
        assert wait_for(lambda: has_counted(10))["running"] is True
    finally:
        (tmp_path / "again").touch()
        (tmp_path / "stop").touch()
    assert finish(process, 60).returncode == 0
    assert not has_counted(10).get("running")


@pytest.mark.parametrize("memory", ["host", "gpu"])
def test_memory_stays_flat_while_sizes_tags_and_addresses_change(watch, scene, memory):
    room, count = 1 << 16, 50_000
    command = [*scene(RECENT, "vary", source=SCENES), memory, memory, str(room), str(count)]
    result = watch(RECENT, *command, env={"UCX_RNDV_THRESH": "8k"})
    assert_ran(result)
    payload = sum(1 + number * 7919 % (room // 2) for number in range(count))
    assert add_up(result, SCENES, only_marked=True) == {(0, "stream"): (payload, count)}
    for rank in (0, 1):
        printed = re.findall(rf"footprint {rank} (\d+) (\d+)", result["process"].stdout)
        (resident, ledger), (later_resident, later_ledger) = (map(int, one) for one in printed)
        assert later_resident - resident < MIB
        assert later_ledger - ledger <= 32 << 10
