"""Ranks that no MPI launcher started, joined by torchrun's variables and a token."""

import json
import time

import pytest
from matrix_support import checked, each
from rig import conda
from rig.cache import cached
from rig.runner import finish

BARE = "ucx1.20"
SEND = ["--preset", "quick", "--operation", "send"]


@pytest.fixture(scope="module")
def torchrun():
    def install(folder):
        conda.install(folder, "pytorch=2.*=cpu_generic*", "python=3.12", dependencies=True)

    return [cached("torchrun", install) / "bin/torchrun", "--no-python"]


def pod(cluster, rank, *options, **changes):
    variables = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "gpu001", "MASTER_PORT": 29500}
    variables |= {"UCXDIAG_TOKEN": "shared", **changes}
    return cluster.popen("ucxdiag", "matrix", *options, host=cluster.names[rank], env=variables)


def test_two_pods_find_a_fault_and_both_exit_with_the_verdict(hosts, tmp_path):
    cluster, path = hosts(2, "ucx1.16"), tmp_path / "report.json"
    options = [*SEND, *each("--allocator", "driver", "vmm"), "--json", path]
    early = pod(cluster, 1, *options)
    time.sleep(2)
    run, follower = checked(finish(pod(cluster, 0, *options), 200), path), finish(early, 30)
    assert (run.status, follower.returncode) == (2, 2)
    assert "rank 0's verdict is CRITICAL" in follower.stderr
    assert [host["name"] for host in run.report["stack"]["hosts"]] == cluster.names
    found = {cell["allocator"]: cell["finding"] for cell in run.cells(site=True, transport="ucp")}
    assert found == {"driver": None, "vmm": "memtype-misdetect"}
    assert run.change == {"UCX_MEMTYPE_CACHE": "n"}


@pytest.mark.alone
def test_torchrun_joins_two_hosts_and_nixl_is_slow_between_them(hosts, torchrun, tmp_path):
    cluster, path = hosts(2, "nixl"), tmp_path / "report.json"
    options = ["--preset", "quick", "--allocator", "driver", "--operation", "put", "--json", path]
    started = [
        cluster.popen(
            *(*torchrun, "--nnodes=2", f"--node-rank={rank}", "--master-addr=gpu001"),
            *("ucxdiag", "matrix", *options),
            host=name,
            env={"UCXDIAG_TOKEN": "shared"},
        )
        for rank, name in enumerate(cluster.names)
    ]
    leader, follower = (finish(process, 200) for process in started)
    assert "\nWARNING: go" in leader.stdout and "verdict is WARNING" in follower.stderr
    assert leader.returncode and follower.returncode
    report = json.loads(path.read_text())
    (cell,) = (cell for cell in report["cells"] if cell["site"])
    assert (cell["route"]["kind"], cell["route"]["lanes"]) == ("software", ["tcp/eth0"])
    assert not (report["recommendation"] or {}).get("set")


def test_torchrun_on_one_host_gives_a_go(hosts, torchrun):
    command = [*torchrun, "--standalone", "--nproc-per-node=2", "ucxdiag", "matrix", *SEND]
    done = hosts(1, BARE).run(*command, "--allocator", "driver", env={"UCXDIAG_TOKEN": "shared"})
    assert (done.returncode, done.stdout.count("\nOK: go")) == (0, 1), done.stderr


def test_a_wrong_token_is_named_on_both_sides(hosts):
    cluster, soon = hosts(2, BARE), {"UCXDIAG_JOIN_SECONDS": 5}
    started = pod(cluster, 0, *SEND, **soon), pod(cluster, 1, *SEND, UCXDIAG_TOKEN="other")
    leader, follower = (finish(process, 40) for process in started)
    assert (leader.returncode, follower.returncode) == (3, 3)
    assert "a peer came with another UCXDIAG_TOKEN" in " ".join(leader.stdout.split())
    assert "does not have this UCXDIAG_TOKEN" in follower.stderr


def test_a_peer_that_never_comes_is_named_in_time(hosts):
    cluster, soon = hosts(2, BARE), {"UCXDIAG_JOIN_SECONDS": 2}
    started = pod(cluster, 0, *SEND, **soon), pod(cluster, 1, *SEND, MASTER_PORT=29600, **soon)
    leader, follower = (finish(process, 40) for process in started)
    assert (leader.returncode, follower.returncode) == (3, 3)
    assert "did not join on TCP port 29500 within 2 s" in " ".join(leader.stdout.split())
    assert "rank 0 did not answer at gpu001, TCP port 29600 within 2 s" in follower.stderr


def test_another_world_size_is_named_on_both_sides(hosts):
    cluster, soon = hosts(2, BARE), {"UCXDIAG_JOIN_SECONDS": 5}
    started = pod(cluster, 0, *SEND, **soon), pod(cluster, 1, *SEND, WORLD_SIZE=3)
    leader, follower = (finish(process, 40) for process in started)
    assert (leader.returncode, follower.returncode) == (3, 3)
    reason = "because its WORLD_SIZE is 3, and that of rank 0 is 2"
    assert reason in " ".join(leader.stdout.split()) and reason in follower.stderr


def test_a_second_pod_with_the_same_rank_is_named(hosts):
    cluster, job = hosts(3, BARE), {"UCXDIAG_JOIN_SECONDS": 8, "WORLD_SIZE": 3}
    options = [*SEND, "--allocator", "driver"]
    started = [pod(cluster, rank, *options, RANK=min(rank, 1), **job) for rank in range(3)]
    leader, *others = (finish(process, 120) for process in started)
    assert leader.returncode and "its RANK is 1, which gpu00" in leader.stderr
    assert sum("turned this one away, because its RANK is 1" in one.stderr for one in others) == 1


def test_a_second_rank_0_is_told_that_it_is_not_the_master(hosts):
    done = finish(pod(hosts(2, BARE), 1, *SEND, RANK=0), 40)
    assert done.returncode == 3 and "MASTER_ADDR (gpu001) is not an address of this" in done.stderr
