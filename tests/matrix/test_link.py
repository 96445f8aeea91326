"""The supervisors' link, over loopback."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from ucxdiag.cluster import link
from ucxdiag.cluster.messages import Stop
from ucxdiag.errors import UserError


def test_only_the_jobs_token_gets_in():
    admitted = []

    async def serve(connection):
        admitted.append(await connection.receive())
        connection.close()

    async def scenario():
        server, invitation = await link.listen(serve, loopback=True)
        with pytest.raises(UserError, match="cannot reach rank 0"):
            await link.connect(invitation._replace(token="0" * 32), same_host=True)

        # A stranger sends the hub's own proof back to it.
        reader, writer = await asyncio.open_connection("127.0.0.1", invitation.port)
        writer.write(await reader.readexactly(32))
        writer.write(await reader.readexactly(32))
        assert await reader.read() == b""

        connection = await link.connect(link.HubAddress.parse(str(invitation)), same_host=True)
        connection.send(Stop("1"))
        await connection.receive()
        server.close()

    asyncio.run(scenario())
    assert admitted == [Stop("1")]


def test_a_sweep_of_simulated_ranks_names_the_odd_host():
    benchmark = Path(__file__).parents[2] / "scripts/bench-ranks"
    done = subprocess.run(
        [sys.executable, benchmark, "--ranks", "101"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "at fault: ['gpu0007']" in done.stdout, done


def test_a_child_that_ends_while_the_loop_closes_prints_nothing():
    program = """
import asyncio, signal
from ucxdiag.process.stopping import run_loop

async def work():
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGCHLD, lambda: None)
    close = loop._close_self_pipe
    loop._close_self_pipe = lambda: (close(), signal.raise_signal(signal.SIGCHLD))

run_loop(work())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
