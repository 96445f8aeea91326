"""Each command on UCX's real verbs transports. These are too slow for CI, so pytest collects them
only when this file is named: `scripts/test mpi_tests/rdma_checks.py`."""

import json

from guest_support import (
    MATRIX,
    MTU,
    ON_HOST,
    PORTS,
    adapter_states,
    count_packets,
    in_guest,
    join,
    read_json,
)
from matrix_support import PROGRAMS, SEND, no_search
from rig import guest, stacks

MIB = 1 << 20
#: This stack has the guest's MPI and UCX, so it can compile for the guest.
SAME_LIBRARIES = "ompi5-ucx1.22"
ONLY_VERBS = "UCX_TLS=ib,self,cuda_copy"
#: The link stays up, but the adapter's packets go to an address that nothing has.
BREAK_SECOND_RAIL = """
    ip route delete 10.88.1.1 table local
    ip link set rail1 arp on
    ip neighbour replace 10.88.1.1 lladdr 02:00:00:00:00:99 dev rail1 nud permanent
"""


def ids(result):
    return [found["id"] for found in result["findings"] if found["severity"] != "info"]


def test_doctor_sees_the_adapters_and_what_they_lack(stack, tmp_path):
    script = """
        ucxdiag doctor --format json > sound.json
        ip link set rail1 down
        UCX_NET_DEVICES=rxe0:1,rxe1:1 ucxdiag doctor --format json > down.json
    """
    done = in_guest(stack, tmp_path, script)
    sound, down = (read_json(tmp_path, name, done) for name in ("sound.json", "down.json"))
    assert ids(sound) == ["gpudirect-unavailable"]
    assert {"rc_verbs", "ud_verbs"} < set(sound["stack"]["ucx"]["transports"])
    (fault,) = (found for found in down["findings"] if found["id"] == "transport-unavailable")
    assert "rxe1:1: its port is DOWN" in fault["evidence"]


def test_matrix_between_hosts_names_the_rails_that_carried_the_data(stack, tmp_path):
    script = f"two_hosts {MATRIX} --transport mpi --allocator host --allocator driver"
    done = in_guest(stack, tmp_path, script)
    report = read_json(tmp_path, "report.json", done)
    assert done.returncode == 0, done.stdout
    assert adapter_states(report) == {(host, port): "works" for host in "ab" for port in PORTS}
    lanes = [f"rc_verbs/{port}" for port in PORTS]
    routes = {cell["allocator"]: cell["route"] for cell in report["cells"] if cell["site"]}
    assert (routes["host"]["kind"], routes["host"]["lanes"]) == ("zero-copy", lanes)
    assert (routes["driver"]["kind"], routes["driver"]["lanes"]) == ("staged", lanes)


def test_matrix_names_the_adapter_that_fails(stack, tmp_path):
    script = (
        f"{BREAK_SECOND_RAIL} UCX_TLS=^tcp {MATRIX} --transport ucp --allocator driver --timeout 8"
    )
    done = in_guest(stack, tmp_path, script)
    report = read_json(tmp_path, "report.json", done)
    assert done.returncode == 2, done.stdout
    assert adapter_states(report) == {("guest", "rxe0:1"): "works", ("guest", "rxe1:1"): "fails"}


def test_an_adapter_is_tested_through_nixl_where_ucx_is_in_its_wheel(stack, tmp_path):
    wheel = stacks.nixl_wheel()
    # The wheel's own libibverbs has no driver for Soft-RoCE. The guest forgets the replacement.
    script = f"""
        ln -sf {guest.verbs_libraries()}/libibverbs.so.1 {wheel}/*.libs/libibverbs-*
        export PYTHONPATH={wheel} UCX_NET_DEVICES=rxe1:1
        counted matrix {MATRIX.replace("send", "put")} --transport nixl --allocator driver
    """
    done = in_guest(stack, tmp_path, script)
    states = adapter_states(read_json(tmp_path, "report.json", done))
    assert states == {("guest", "rxe0:1"): "left-out", ("guest", "rxe1:1"): "works"}
    packets = count_packets(tmp_path, "matrix")
    assert packets["rxe0:1"] == 0 < 8 * MIB / MTU < packets["rxe1:1"]


def test_the_probe_and_matrix_say_what_ucx_took_a_missed_buffer_for(stack, tmp_path):
    # With no cuda_copy UCX takes all memory for host memory, and the adapter cannot register it.
    script = f"""
        export UCX_TLS=ib,self UCX_NET_DEVICES=rxe0:1
        python {PROGRAMS / "probe_gpu_buffer.py"} > probe.txt
        {ONLY_VERBS} {MATRIX} --transport ucp --allocator async-ptsz {join(no_search(tmp_path))}
    """
    done = in_guest(stack, tmp_path, script)
    assert (tmp_path / "probe.txt").read_text() == "UCX takes GPU memory for host memory\n"
    (cell,) = (one for one in read_json(tmp_path, "report.json", done)["cells"] if one["site"])
    assert (cell["finding"], cell["detected"]) == ("memtype-misdetect", "host")


def test_the_ledgers_lanes_are_those_that_the_adapters_counted(stack, scene, tmp_path):
    (program, _) = scene(SAME_LIBRARIES, "stream", launcher=[], source=PROGRAMS / "route_scenes.c")
    # For each run: its variables, memory, size and count, and the transport and kind to expect.
    runs = {
        "two-rails": ("UCX_TLS=all", "host", 8 * MIB, 2, "rc_verbs", "zero-copy"),
        "second-rail": ("UCX_NET_DEVICES=rxe1:1", "host", 8 * MIB, 1, "rc_verbs", "zero-copy"),
        "datagrams": ("UCX_TLS=ud,self,cuda_copy", "host", MIB, 2, "ud_verbs", "software"),
        "gpu-pipeline": ("UCX_RNDV_THRESH=64k", "gpu", 8 * MIB, 3, "rc_verbs", "staged"),
        "gpu-eager": ("UCX_NET_DEVICES=rxe0:1", "gpu", 8 * MIB, 3, "rc_verbs", "software"),
    }
    lines = []
    for name, (setting, memory, size, count, *_) in runs.items():
        rank = [program, "stream", memory, memory, size, count]
        ranks = ["-n", 1, "sh", ON_HOST, "a", *rank, ":", "-n", 1, "sh", ON_HOST, "b", *rank]
        watch = ["env", setting, "ucxdiag", "watch", "--json", f"{name}.json", "--"]
        lines.append(join(["counted", name, *watch, "mpiexec", *ranks]))
    done = in_guest(stack, tmp_path, "\n".join(lines))
    for name, (_, _, size, count, transport, kind) in runs.items():
        (row,) = read_json(tmp_path, f"{name}.json", done)["routes"]
        packets, needed = count_packets(tmp_path, name), size * count / MTU
        busy = [f"{transport}/{port}" for port, sent in packets.items() if sent > needed / 10]
        assert (row["kind"], row["lanes"], row["sent_bytes"]) == (kind, busy, size * count), name
        assert sum(packets.values()) >= needed
    (slow,) = read_json(tmp_path, "gpu-eager.json", done)["findings"]
    assert "lack of GPUDirect RDMA" in slow["summary"]


def test_explain_and_watch_name_the_cause_of_a_crash_in_the_verbs_transport(stack, tmp_path):
    job = f"mpiexec -n 2 python {SEND} async-ptsz"
    script = f"""
        export {ONLY_VERBS}
        for size in 16 {MIB}; do
            {job} $size > $size.log 2>&1
            ucxdiag explain $size.log --format json > $size.json
        done
        ucxdiag watch --json watch.json -- {job} {MIB}
    """
    done = in_guest(stack, tmp_path, script)
    for size in (16, MIB):
        assert "uct_rc_verbs_ep_am" in (tmp_path / f"{size}.log").read_text()
        assert ids(json.loads((tmp_path / f"{size}.json").read_text()))[0] == "memtype-misdetect"
    assert ids(read_json(tmp_path, "watch.json", done)) == ["memtype-misdetect"]
