"""When `ucxdiag watch` warns of a slow route, and the cause that it names."""

import pytest
from matrix_support import MPIEXEC, PROGRAMS, RECENT
from rig.namespaces import require_namespaces
from watch_support import line_of

SCENES = PROGRAMS / "route_scenes.c"
MIB = 1 << 20
NO_IPC = {"UCX_TLS": "^cuda_ipc"}
TWO_CARDS = {"EMULATED_CUDA_CARDS": "2"}
HIDE_PEER = [*MPIEXEC, "sh", "-c", 'CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]


@pytest.fixture
def send(watch, scene):
    """`send()` watches 32 MiB go from GPU to GPU, unless its arguments say otherwise."""

    def run(
        name=RECENT,
        which="stream",
        memory=("gpu", "gpu"),
        size=8 * MIB,
        count=4,
        launcher=MPIEXEC,
        env=None,
    ):
        command = scene(name, which, launcher=launcher, source=SCENES)
        result = watch(name, *command, *memory, str(size), str(count), env=env)
        assert result["program_exit"] == 0, result["process"].stdout + result["process"].stderr
        return result

    return run


def read_screen(result):
    return " ".join(result["process"].stderr.split())


def assert_is_slow(result, cause, size=32 * MIB):
    assert (result["exit"], result["ids"]) == (1, ["slow-path"]), result["process"].stderr
    assert cause in result["findings"][0]["summary"]
    assert cause in read_screen(result) and "SLOW: " in read_screen(result)
    assert sum(row["slow_bytes"] for row in result["routes"]) == size


def assert_is_ok(result):
    assert (result["exit"], result["ids"]) == (0, []), result["process"].stderr
    assert result["routes"] and "SLOW" not in read_screen(result)


@pytest.mark.parametrize("name", ["ompi4-ucx1.12", "ompi5-ucx1.22", "mpich-ucx1.22"])
def test_leaving_out_cuda_ipc_is_named_with_the_line(send, name):
    result = send(name, env=NO_IPC)
    assert_is_slow(result, "UCX_TLS=^cuda_ipc leaves out cuda_ipc")
    assert result["findings"][0]["evidence"][0].startswith(line_of("stream", SCENES))


def test_a_threshold_that_rules_out_rendezvous_is_named(send):
    assert_is_slow(send(env={"UCX_RNDV_THRESH": "inf"}), "UCX_RNDV_THRESH=inf")


@pytest.mark.parametrize(
    ("memory", "whose"), [(("pool", "pool"), "it"), (("gpu", "pool"), "the other end")]
)
def test_pool_memory_is_named(send, memory, whose):
    assert_is_slow(send(memory=memory), f"{whose} comes from a stream-ordered pool")


def test_the_receivers_datatype_is_named_only_where_it_receives_on_the_gpu(send):
    assert_is_slow(send(which="scatter", size=16 * MIB), "datatype")
    assert_is_ok(send(which="scatter", size=16 * MIB, memory=("gpu", "host")))


def test_a_nixl_read_is_given_its_switch(watch):
    result = watch("nixl", "python", PROGRAMS / "route_nixl.py", "READ")
    assert_is_slow(result, "only where it finds NVLink", size=24 * MIB)
    assert "UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on" in result["findings"][0]["next_step"]


def test_a_peer_that_only_cuda_visible_devices_hides_is_reached_directly(send):
    assert_is_ok(send(launcher=HIDE_PEER, env=TWO_CARDS))


@pytest.mark.parametrize("name", [RECENT, "ompi5-ucx1.22"])
def test_a_hidden_gpu_with_no_link_has_no_faster_route(send, name):
    result = send(name, launcher=HIDE_PEER, env=TWO_CARDS | {"EMULATED_CUDA_LINKS": "none"})
    assert_is_ok(result)
    assert [row["kind"] for row in result["routes"]] == ["staged"]


def test_a_peer_outside_the_ranks_cgroup_is_named(send):
    confine = ["sh", "-c", 'EMULATED_CUDA_CGROUP=$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
    result = send(launcher=[*MPIEXEC, *confine], env=TWO_CARDS)
    assert_is_slow(result, "a rank cannot see its peer's GPU")


def test_separate_namespaces_are_named(send):
    require_namespaces()
    result = send(
        "ompi4-ucx1.22", launcher=[*MPIEXEC, "unshare", "--pid", "--fork", "--mount-proc"]
    )
    assert_is_slow(result, "the ranks are in separate PID namespaces")


def test_the_screen_names_the_odd_rank(send):
    odd = ["sh", "-c", '[ $OMPI_COMM_WORLD_RANK = 2 ] && export UCX_RNDV_THRESH=inf; exec "$@"']
    result = send(launcher=["mpiexec", "--oversubscribe", "-n", "6", *odd, "sh"])
    assert_is_slow(result, "UCX_RNDV_THRESH=inf")
    assert {row["rank"] for row in result["routes"] if row["slow_bytes"]} == {2}
    assert "(only rank 2)" in read_screen(result).partition("SLOW: ")[2].partition("route_")[0]


@pytest.mark.parametrize(
    ("name", "env"), [("ompi4-ucx1.12", {}), (RECENT, TWO_CARDS), ("ompi5-ucx1.22", {})]
)
def test_the_defaults_go_directly(send, name, env):
    result = send(name, env=env)
    assert_is_ok(result)
    (row,) = result["routes"]
    assert (row["kind"], row["lanes"]) == ("zero-copy", ["cuda_ipc/cuda"])
    assert (row["memory"], row["allocator"], row["sent_bytes"]) == ("cuda", "cudaMalloc", 32 * MIB)


@pytest.mark.parametrize(
    "how",
    [
        pytest.param({"size": 8192, "count": 4096, "env": NO_IPC}, id="many small messages"),
        pytest.param({"memory": ("gpu", "host")}, id="from the GPU to the host"),
        pytest.param({"which": "allreduce"}, id="a large reduction"),
        pytest.param({"size": MIB, "env": NO_IPC}, id="a few megabytes"),
    ],
)
def test_a_copy_that_cannot_be_avoided_or_costs_little_is_ok(send, how):
    assert_is_ok(send(**how))


@pytest.mark.parametrize("name", [RECENT, "ompi5-ucx1.22"])
def test_a_buffer_that_is_allocated_after_mpi_starts_goes_directly(send, name):
    # It may get the address of memory that UCX allocated for itself as it started, and freed.
    result = send(name, memory=("late-gpu", "late-gpu"))
    assert_is_ok(result)
    assert [row["kind"] for row in result["routes"]] == ["zero-copy"]
