"""What a child prints through C's stdio or Python's is kept, with PYTHONUNBUFFERED or without."""

import asyncio
import os
import subprocess
import sys

import pytest

from ucxdiag.cluster.exporter import SharedExporter
from ucxdiag.cluster.messages import Start
from ucxdiag.cluster.supervised_worker import RankResources, SupervisedWorker
from ucxdiag.inventory.host import take_inventory
from ucxdiag.model.settings import Change
from ucxdiag.model.stack import Host
from ucxdiag.model.worker_protocol import CELL_MARK, WorkOrder
from ucxdiag.process.stopping import run_loop

PRINTS = "import ctypes, os; ctypes.CDLL(None).puts(b'from C'); print('from Python')"
KILLED = "os.kill(os.getpid(), 9)"


class NoJanitor:
    def __init__(self, scratch):
        self.scratch = scratch

    def __getattr__(self, name):
        return lambda *arguments: None


def record_of_worker(folder, program):
    """Supervise a worker that runs `program` in place of its cells, and return its record."""
    (folder / "sitecustomize.py").write_text(program)
    environment = {**os.environ, "PYTHONPATH": str(folder), "PYTHONUNBUFFERED": ""}
    order = WorkOrder(side=0, transport="ucp", order="", operation="send", tasks=[], seed="")
    request = Start(
        pair="0", order=order, change=Change(), timeout=60, hosts=(), handoff_sockets=()
    )

    async def supervise():
        sent = asyncio.Queue()
        exporter = SharedExporter(environment)
        resources = RankResources(0, Host(name=""), environment, NoJanitor(folder), set(), exporter)
        worker = SupervisedWorker(request, resources, sent.put_nowait)
        running = asyncio.create_task(worker.run())
        ended = await sent.get()
        worker.stop()
        await running
        return ended.record

    return run_loop(supervise())


@pytest.mark.parametrize("ending", [KILLED, "os._exit(1)"])
def test_a_failed_workers_log_has_all_that_it_printed(tmp_path, ending):
    assert record_of_worker(tmp_path, f"{PRINTS}; {ending}").log == "from C\nfrom Python\n"


def test_a_protocol_table_belongs_to_the_cell_that_made_ucx_print_it(tmp_path):
    table = b"[1.0] [host:1] | cfg#1 | tagged message |\n[1.0] [host:1] | 0..inf | short | self |"
    program = f"""
import ctypes, os
libc = ctypes.CDLL(None)
os.write(1, {CELL_MARK!r} + b"first\\n")
libc.puts({table!r})
os.write(1, {CELL_MARK!r} + b"second\\n")
libc.exit(0)
"""
    assert [table.cell for table in record_of_worker(tmp_path, program).tables] == ["first"]


@pytest.mark.parametrize("runner", ["run_rank", "run_pair"])
def test_a_reproducer_that_dies_has_printed_what_ucx_wrote(runner):
    program = f"""
import ctypes, os
from ucxdiag.worker.standalone import {runner}
{runner}(lambda: (ctypes.CDLL(None).puts(b"from C"), {KILLED}))
"""
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert done.returncode != 0 and b"from C\n" in done.stdout


def test_a_probe_that_dies_is_reported_with_its_last_words(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"{PRINTS}; {KILLED}")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "PYTHONUNBUFFERED": ""}
    assert "from Python" in run_loop(take_inventory(environment)).host.cuda.problem


def test_an_import_that_fails_is_reported_with_its_error(cli, tmp_path, monkeypatch):
    (tmp_path / "noisy.py").write_text(f"{PRINTS}; raise ImportError('the real cause')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONUNBUFFERED", "")
    done = cli("imports", "noisy", "json")
    assert "the real cause" in done.out + done.err
