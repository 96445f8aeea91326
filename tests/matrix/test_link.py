"""The supervisors' link, over loopback."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from ucxdiag.cluster import link
from ucxdiag.cluster.listener import listen
from ucxdiag.cluster.messages import Stop
from ucxdiag.cluster.ranks import Master, RankInfo
from ucxdiag.errors import UserError


def test_only_the_jobs_token_gets_in():
    admitted = []

    async def serve(connection):
        admitted.append(await connection.receive())
        connection.close()

    async def scenario():
        server, invitation = await listen(serve, RankInfo())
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


async def close_at_once(connection):
    connection.close()


def test_idle_strangers_neither_use_up_the_descriptors_nor_keep_a_rank_out():
    async def scenario():
        server, invitation = await listen(close_at_once, RankInfo(size=2))
        before = len(os.listdir("/proc/self/fd"))
        with ExitStack() as strangers:
            for _ in range(300):
                strangers.enter_context(socket.create_connection(("127.0.0.1", invitation.port)))
            connection = await asyncio.wait_for(link.connect(invitation, same_host=True), 10)
            assert len(os.listdir("/proc/self/fd")) - before < 300 + 50
        connection.close()
        server.close()

    asyncio.run(scenario())


def test_a_message_that_claims_gigabytes_ends_the_link():
    async def scenario():
        received = asyncio.Queue()

        async def serve(connection):
            received.put_nowait(await connection.receive())

        server, invitation = await listen(serve, RankInfo())
        reader, writer = await asyncio.open_connection("127.0.0.1", invitation.port)
        assert await link.Link(reader, writer).authenticate(invitation.token, b"rank", b"hub")
        writer.write(b"\xff\xff\xff\xff")
        assert await asyncio.wait_for(received.get(), 5) is None
        server.close()

    asyncio.run(scenario())


def test_only_the_address_that_master_addr_names_is_open():
    async def scenario():
        master = Master("127.0.0.2", 0, "token", 1)
        server, invitation = await listen(close_at_once, RankInfo(0, 2, False, master))
        (await link.connect(invitation, same_host=False)).close()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.3", invitation.port))
        server.close()

    asyncio.run(scenario())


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
