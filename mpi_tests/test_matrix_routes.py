"""Routes, on stacks whose settings leave UCX only one choice."""

import json
import re

import pytest
from matrix_support import NEW, RECENT, each, matrix, only

#: UCX 1.20 does not connect over loopback.
WITH_TCP = "ompi4-ucx1.18"
OVER_TCP = {"UCX_TLS": "tcp,cuda_copy,self"}


def kinds(run, **fields):
    return {
        cell["allocator"]: cell["route"] and cell["route"]["kind"] for cell in run.cells(**fields)
    }


@pytest.mark.parametrize("name", ["ompi4-ucx1.16", WITH_TCP, "mpich-ucx1.22", "ompi5-ucx1.22"])
def test_each_setting_gives_the_route_that_it_leaves(stack, name, tmp_path):
    others = each("--vary", "UCX_TLS=^cuda_ipc", f"UCX_TLS={OVER_TCP['UCX_TLS']}")
    run = matrix(stack, name, tmp_path, *only("driver"), *others)
    direct, staged, software, bare = (cell["route"] for cell in run.cells())
    assert bare == direct
    assert (direct["kind"], direct["lanes"]) == ("zero-copy", ["cuda_ipc/cuda"])
    assert staged["kind"] == "staged"
    assert (software["kind"], software["lanes"]) == ("software", ["tcp/lo"])
    assert run.status == 0


def test_cells_that_share_processes_get_their_own_routes(stack, tmp_path):
    run = matrix(stack, NEW, tmp_path, *only("driver", "async", "vmm", "runtime"))
    assert not any(cell["isolated"] for cell in run.cells())
    assert kinds(run) == {
        "driver": "zero-copy",
        "async": "staged",
        "vmm": "staged",
        "runtime": "zero-copy",
    }


@pytest.mark.alone
def test_a_site_where_every_cell_is_equally_slow_gets_a_fix_and_a_diff(stack, tmp_path):
    timed = only("driver", operations=["bandwidth"])
    slow = matrix(stack, WITH_TCP, tmp_path, *timed, env=OVER_TCP)
    assert (slow.status, slow.findings["slow-path"]["severity"]) == (1, "warning")
    assert slow.change == {"UCX_TLS": "tcp,cuda_copy,self,cuda_ipc"}
    assert re.search(
        r"in small pieces over tcp/lo.* rises to \S+ GB/s, directly by CUDA", slow.text
    )

    fast = matrix(stack, WITH_TCP, tmp_path, *timed)
    back = stack(WITH_TCP, "ucxdiag", "diff", fast.path, slow.path, "--format", "json")
    (changed,) = json.loads(back.stdout)["routes"]
    assert (changed["old"]["kind"], changed["new"]["kind"]) == ("zero-copy", "software")


def test_a_ucx_that_cannot_say_gives_no_route_and_the_reason(stack, tmp_path):
    run = matrix(stack, RECENT, tmp_path, *only("driver"), env={"UCX_PROTO_ENABLE": "n"})
    (cell,) = run.cells(site=True)
    assert (cell["verdict"], cell["route"]) == ("pass", None)
    assert "UCX_PROTO_ENABLE is off" in cell["route_reason"]
