"""Where stubs hand over their place in a nested MPI job. stub.py is the other end."""

import asyncio
import os
import secrets
import socket
import struct
from collections.abc import Callable
from typing import NamedTuple

from ucxdiag.process.children import ready

_SECONDS = 10
_CREDENTIALS = struct.Struct("iII")


class Identity(NamedTuple):
    job: str
    environment: dict[str, str]
    #: Hydra's PMI connection, where there is one.
    descriptors: list[int]
    #: The stub waits until this is closed.
    connection: socket.socket

    def release(self) -> None:
        self.connection.close()
        for descriptor in self.descriptors:
            os.close(descriptor)


class HandoffSocket:
    def __init__(self) -> None:
        self.name = f"ucxdiag-{secrets.token_hex(8)}"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen()
        self._listener.setblocking(False)

    async def serve(self, deliver: Callable[[Identity], None]) -> None:
        loop = asyncio.get_running_loop()
        with self._listener:
            async with asyncio.TaskGroup() as group:
                while True:
                    connection, _ = await loop.sock_accept(self._listener)
                    group.create_task(_receive(connection, deliver))


async def _receive(connection: socket.socket, deliver: Callable[[Identity], None]) -> None:
    loop, data = asyncio.get_running_loop(), b""
    identity = Identity("", {}, [], connection)
    try:
        if not same_user(connection):
            raise PermissionError
        async with asyncio.timeout(_SECONDS):
            await ready(connection.fileno())
            identity.descriptors.extend(socket.recv_fds(connection, 1, 1)[1])
            while not data.endswith(b"\0\0"):
                if not (chunk := await loop.sock_recv(connection, 1 << 16)):
                    raise ConnectionResetError
                data += chunk
    except OSError:
        identity.release()
        return
    job, *variables = os.fsdecode(data[:-2]).split("\0")
    environment = dict(one.split("=", 1) for one in variables if "=" in one)
    deliver(identity._replace(job=job, environment=environment))


def same_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.getuid())
