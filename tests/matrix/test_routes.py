"""Reading UCX's protocol tables, and what a run concludes from a slow route."""

import pytest
from simulated import Site, change_of, findings

from ucxdiag.cluster.tables import TableFilter
from ucxdiag.model.worker_protocol import CELL_MARK, ProtocolRow
from ucxdiag.render.terminal import render_report_as_text

READ_THROUGH_IPC = "UCX_CUDA_IPC_ENABLE_GET_ZCOPY"
SOFTWARE, DIRECT = ("software emulation", "tcp/lo"), ("zero-copy", "cuda_ipc/cuda")
GETS = {"operations": ["get"], "allocators": ["driver", "vmm"]}
TABLE = [
    "+------------------------------+",
    "| ucp_context_0 intra-node cfg#1 | remote memory read by ucp_get* into cuda/GPU0 from cuda |",
    "+----------+-----------+-------+",
    "|    0..4K | copy-out  | tcp/lo |",
    "| 4097..inf | zero-copy | cuda_ipc/cuda |",
]


@pytest.mark.parametrize("piece", [1, 7, 1 << 16])
def test_tables_are_taken_out_of_the_output_however_it_is_cut(piece):
    printed = "".join(f"[1.5] [node:12:0]   {line}\n" for line in TABLE).encode()
    output = b"before\n" + CELL_MARK + b"one\n" + printed + b"a | b |\nno end of line"
    tables, rest = [], []
    reader = TableFilter(tables, rest.append)
    for start in range(0, len(output), piece):
        reader.add(output[start : start + piece])
    reader.finish()
    assert b"".join(rest) == b"before\na | b |\nno end of line"
    (table,) = tables
    assert table.cell == "one" and "remote memory read" in table.title
    assert table.rows == [ProtocolRow(4096, "copy-out", "tcp/lo"), ProtocolRow(None, *DIRECT)]


def plain_memory_can_be_fast(run):
    return DIRECT if run.allocator == "driver" and READ_THROUGH_IPC in run.settings else SOFTWARE


def test_a_better_route_is_a_fix_only_if_it_is_faster():
    def site(fast):
        def rate(run):
            return fast if plain_memory_can_be_fast(run) == DIRECT else 0.5

        return Site(route=plain_memory_can_be_fast, bandwidth=rate).matrix(**GETS)

    faster, as_slow = site(100), site(0.5)
    assert change_of(faster) == {READ_THROUGH_IPC: "on"}
    assert faster.recommendation.still_slow == ["mpi/vmm/after-traffic/get/site"]
    assert "Fast here with the fix: driver" in " ".join(render_report_as_text(faster).split())
    assert not change_of(as_slow) and as_slow.status == "warning"


def test_where_no_setting_helps_the_fast_allocators_and_their_switch_are_named():
    report = Site(route=lambda run: DIRECT if run.allocator == "driver" else SOFTWARE).matrix(
        **GETS
    )
    step = findings(report)["slow-path"].next_step
    assert not change_of(report) and "Fast here: driver" in step and "expandable segments" in step


def test_no_allocator_is_advised_where_none_is_fast():
    step = findings(Site(route=lambda run: SOFTWARE).matrix(**GETS))["slow-path"].next_step
    assert "Nor is any allocator fast" in step and "cudaMalloc" not in step


def test_a_slow_route_that_a_fix_uncovers_is_cured_too():
    site = Site(lambda run: "segfault" if run.cached else "pass", route=plain_memory_can_be_fast)
    report = site.matrix(operations=["get"], allocators=["driver"])
    assert change_of(report) == {"UCX_MEMTYPE_CACHE": "n", READ_THROUGH_IPC: "on"}


@pytest.mark.parametrize(("rdma", "status"), [(False, "ok"), (True, "warning")])
def test_a_send_over_tcp_is_a_warning_only_where_there_is_a_better_network(rdma, status):
    site = Site(hosts="ab", rdma=rdma, route=lambda run: ("multi-frag copy-in", "tcp/eth0"))
    report = site.matrix(operations=["send"], allocators=["driver"])
    assert (report.status, report.cells[0].route.kind) == (status, "software")


def test_a_crash_that_only_the_question_causes_is_no_verdict():
    site = Site(lambda run: "segfault" if run.asked else "pass")
    site.copier = "libucp.so.0(ucp_proto_select_elem_trace+0x1c)"
    cell, _bare = site.matrix(operations=["send"], allocators=["driver"]).cells
    assert (cell.verdict, cell.failures, cell.route) == ("pass", 0, None)
    assert "crashed when it was asked" in cell.route_reason
