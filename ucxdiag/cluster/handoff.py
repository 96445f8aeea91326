"""The supervisor's end of the socket through which placeholder_rank.py hands over its MPI rank."""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable
from typing import NamedTuple

from ucxdiag.cluster.link import accept_connection, is_same_user
from ucxdiag.process.children import wait_until_ready

_SECONDS_TO_RECEIVE = 10


class Handoff(NamedTuple):
    """What a worker needs to take a placeholder's rank in a nested MPI job."""

    pair: str
    environment: dict[str, str]
    #: Hydra's PMI connection, where there is one.
    descriptors: list[int]
    #: The placeholder waits until this is closed.
    connection: socket.socket

    def release(self) -> None:
        """Close the descriptors, and so let the placeholder exit."""
        self.connection.close()
        for descriptor in self.descriptors:
            os.close(descriptor)


class HandoffSocket:
    """A listening Unix socket with a random abstract name. Only this user is served."""

    def __init__(self) -> None:
        self.name = f"ucxdiag-{secrets.token_hex(8)}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen()
        self._listener.setblocking(False)

    async def serve(self, deliver: Callable[[Handoff], None]) -> None:
        """Pass each handoff that arrives to `deliver`, until cancelled."""
        with self._listener:
            async with asyncio.TaskGroup() as group:
                while True:
                    try:
                        connection = await accept_connection(self._listener)
                    except OSError:  # There are no descriptors left until another pair ends.
                        await asyncio.sleep(0.1)
                    else:
                        group.create_task(_receive(connection, deliver))


async def _receive(connection: socket.socket, deliver: Callable[[Handoff], None]) -> None:
    loop, data = asyncio.get_running_loop(), b""
    handoff = Handoff("", {}, [], connection)
    try:
        if not is_same_user(connection):
            raise PermissionError
        async with asyncio.timeout(_SECONDS_TO_RECEIVE):
            await wait_until_ready(connection.fileno())
            handoff.descriptors.extend(socket.recv_fds(connection, 1, 1)[1])
            while not data.endswith(b"\0\0"):
                if not (chunk := await loop.sock_recv(connection, 1 << 16)):
                    raise ConnectionResetError
                data += chunk
    except OSError:
        handoff.release()
        return
    pair, *variables = os.fsdecode(data[:-2]).split("\0")
    environment = dict(variable.split("=", 1) for variable in variables if "=" in variable)
    deliver(handoff._replace(pair=pair, environment=environment))
