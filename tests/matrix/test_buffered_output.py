"""What a child prints through C's stdio or Python's is kept, with PYTHONUNBUFFERED or without."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ucxdiag.cluster.exporter import SharedExporter
from ucxdiag.cluster.messages import Start
from ucxdiag.cluster.supervised_worker import RankResources, SupervisedWorker
from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Change
from ucxdiag.model.stack import Host, Stack
from ucxdiag.model.worker_protocol import CELL_MARK, WorkOrder
from ucxdiag.process.stopping import run_loop
from ucxdiag.render.repro.command import command_line, format_command_file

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


def test_a_reproducer_that_dies_has_printed_everything(tmp_path):
    cell = Cell(
        id="cell",
        transport="ucp",
        allocator="host",
        order="after-traffic",
        operation="send",
        site=True,
        settings={},
        verdict="segfault",
    )
    report = Report(status="critical", complete=True, emulated=False, stack=Stack(), cells=[cell])
    (tmp_path / "run.sh").write_text(format_command_file(command_line(cell, report, {})))
    (tmp_path / "repro.py").write_text(f"{PRINTS}; {KILLED}")
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    done = subprocess.run(["sh", tmp_path / "run.sh"], env=environment, capture_output=True)
    assert done.stdout == b"from C\nfrom Python\n"
