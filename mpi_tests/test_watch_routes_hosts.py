"""The ledger's lanes, against the kernel's byte counters on two hosts with two rails."""

import pytest
from matrix_support import PROGRAMS

SCENES = PROGRAMS / "route_scenes.c"
MIB = 1 << 20


@pytest.fixture
def send(hosts, watch, scene):
    """`send(...)` returns watch's result, and the bytes that each of the sender's rails carried."""

    def run(name, rails, memory, size, count):
        cluster = hosts(2, name)
        cluster.add_second_rail()
        settings = ["UCX_NET_DEVICES=eth0,eth1", f"UCX_MAX_RNDV_RAILS={rails}"]
        launcher = [*cluster.mpiexec(), "env", *settings]
        command = scene(name, "stream", launcher=launcher, source=SCENES)
        before = cluster.count_sent_bytes("gpu001")
        result = watch(name, *command, memory, memory, str(size), str(count), runner=cluster.run)
        assert (result["exit"], result["ids"]) == (0, []), result["process"].stderr
        rows = result["routes"]
        assert {(row["rank"], row["host"]) for row in rows} == {(0, "gpu001")}
        assert sum(row["sent_bytes"] for row in rows) == size * count
        assert sum(row["messages"] for row in rows) == count
        return rows, cluster.count_sent_bytes("gpu001") - before

    return run


def list_busy_lanes(carried, payload):
    """The launcher and UCX's control messages put far less than a tenth of it on a rail."""
    return sorted(f"tcp/{interface}" for interface, size in carried.items() if size > payload / 10)


@pytest.mark.parametrize("rails", [1, 2])
@pytest.mark.parametrize(
    ("name", "memory", "size", "count"),
    [
        ("ompi4-ucx1.20", "host", 8 * MIB, 1),
        ("ompi4-ucx1.20", "gpu", 24 * MIB, 1),
        ("ompi5-ucx1.22", "gpu", 8 * MIB, 4),
        ("mpich-ucx1.20", "host", 8 * MIB, 4),
    ],
)
def test_large_messages_name_the_rails_that_carried_them(send, name, memory, size, count, rails):
    rows, carried = send(name, rails, memory, size, count)
    busy = list_busy_lanes(carried, size * count)
    assert len(busy) == rails, carried
    assert [row["lanes"] for row in rows] == [busy] * len(rows)


@pytest.mark.parametrize("memory", ["host", "gpu"])
def test_small_messages_name_their_one_rail_from_the_first_on(send, memory):
    rows, carried = send("ompi4-ucx1.20", 2, memory, 1000, 2000)
    (busy,) = list_busy_lanes(carried, 1000 * 2000)
    assert [(row["kind"], row["lanes"]) for row in rows] == [("software", [busy])]
