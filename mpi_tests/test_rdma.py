"""One small case on UCX's real verbs transports. rdma_checks.py has the rest."""

import pytest
from guest_support import MATRIX, MTU, PORTS, count_packets, in_guest, read_json

from ucxdiag.axes.records import SIZES


@pytest.mark.alone
def test_gpu_memory_goes_through_each_adapter_even_within_one_host(stack, tmp_path):
    script = f"counted matrix {MATRIX} --transport ucp --allocator driver; echo error >&2; exit 7"
    done = in_guest(stack, tmp_path, script, timeout=1500)
    report = read_json(tmp_path, "report.json", done)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (7, "error")
    assert report["status"] == "ok", done.stdout
    assert "Works within the host, cable not tested: rxe0:1, rxe1:1." in done.stdout
    assert [one["route"]["lanes"] for one in report["adapters"]] == [
        [f"rc_verbs/{port}"] for port in PORTS
    ]
    # Each size goes in both directions.
    assert min(count_packets(tmp_path, "matrix").values()) > 2 * sum(SIZES) / MTU
