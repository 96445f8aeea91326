"""Which processes `watch` takes for the peers of a transfer, when it judges the route."""

import pytest

from ucxdiag.watch.ledger import Fact, LedgerRow, Origin
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import read_processes
from ucxdiag.watch.traffic import list_traffic

RECORDS = "".join(
    f"type {kind}\nhost a\nbuffers 1\non_gpu 1\nopaque 0\nsending 0\n\n"
    for kind in ("ucx", "gpu-target")
)


@pytest.mark.parametrize(("known", "is_slow"), [(Fact(0), False), (Fact.SAME_HOST, True)])
def test_a_servers_workers_are_not_taken_for_each_others_peers(tmp_path, known, is_slow):
    # Two workers of one host that read over RDMA most likely read from another host.
    facts = Fact.LARGE | Fact.GET | Fact.DIRECT | known
    row = LedgerRow(0, 0, frozenset({"rc_mlx5/mlx5_0:1"}), facts, 1, Origin.PLAIN, 100, 1 << 30, 0)
    for name in ("1.1", "2.2"):
        (tmp_path / name).write_text(RECORDS)
    workers = [process._replace(ledger=[row]) for process in read_processes(tmp_path)]
    assert [traffic.is_slow for traffic in list_traffic(Recording(workers))] == [is_slow] * 2
