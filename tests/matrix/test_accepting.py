"""A connection that arrives just as its listener is being stopped."""

import asyncio
import socket

import pytest

from ucxdiag.cluster.handoff import HandoffSocket
from ucxdiag.cluster.listener import Listener


def start_handoff_socket():
    server = HandoffSocket()
    serving = asyncio.create_task(server.serve(print))
    return socket.AF_UNIX, f"\0{server.name}", serving.cancel


def start_listener():
    listening = socket.create_server(("127.0.0.1", 0))
    return socket.AF_INET, listening.getsockname(), Listener([listening], "token", 2, None).close


@pytest.mark.parametrize("start", [start_handoff_socket, start_listener])
def test_it_causes_no_traceback(start):
    errors = []

    async def connect_and_stop():
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        family, address, stop = start()
        await asyncio.sleep(0.01)
        with socket.socket(family) as client:
            client.connect(address)
            # After this, the loop has seen the connection, but has not yet acted on it.
            await asyncio.sleep(0)
            stop()
            await asyncio.sleep(0.01)

    asyncio.run(connect_and_stop())
    assert errors == []
