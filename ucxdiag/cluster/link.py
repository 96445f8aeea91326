"""The supervisors' TCP link. Each end proves that it knows the job's token, without sending it."""

import asyncio
import hmac
import os
import secrets
import socket
import struct
from contextlib import suppress
from typing import NamedTuple, Self

import msgspec

from ucxdiag.cluster.messages import Message
from ucxdiag.errors import UserError
from ucxdiag.process.children import wait_until_ready

_PROOF_BYTES = 32
_HANDSHAKE_SECONDS = 30
_SECONDS_BETWEEN_ADDRESSES = 0.3
_SILENT_PEER_MILLISECONDS = 120_000
#: A message that claims to be longer ends the link. The longest real ones hold a few logs.
_MAX_MESSAGE_BYTES = 64 << 20
_LENGTH = struct.Struct("!I")
_CREDENTIALS = struct.Struct("iII")
_DECODER = msgspec.msgpack.Decoder(Message)


class WrongToken(UserError):
    """The other end answered, but with another token or in another protocol."""


class HubAddress(NamedTuple):
    """The job's token, and the port and addresses at which rank 0 listens."""

    token: str
    port: int
    addresses: tuple[str, ...]

    def __str__(self) -> str:
        return ",".join([self.token, str(self.port), *self.addresses])

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `token,port,address,...`, which is what `str` gives."""
        token, port, *addresses = text.split(",")
        return cls(token, int(port), tuple(addresses))


class Link:
    """A connection between an agent and the hub, which carries whole messages."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: Message) -> None:
        """Queue a message without waiting. It is dropped if the link has closed."""
        if not self._writer.is_closing():
            body = msgspec.msgpack.encode(message)
            self._writer.write(_LENGTH.pack(len(body)) + body)

    async def receive(self) -> Message | None:
        """Return the next message, or None once the other end has gone."""
        try:
            (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            if length > _MAX_MESSAGE_BYTES:
                self.close()
                return None
            message: Message = _DECODER.decode(await self._reader.readexactly(length))
        except (OSError, EOFError, msgspec.DecodeError):
            return None
        return message

    def finish_sending(self) -> None:
        """Close this direction only, after the queued messages."""
        with suppress(OSError):
            if not self._writer.is_closing():
                self._writer.write_eof()

    def close(self) -> None:
        """Close the link at once, and drop whatever is queued."""
        self._writer.transport.abort()

    async def authenticate(self, token: str, role: bytes, other_role: bytes) -> bool | None:
        """Return whether the other end knows the token; None if it left without answering.

        Each end's proof includes its role, so a proof that is sent back to its maker is wrong.
        """

        def make_proof(of_role: bytes, challenge: bytes) -> bytes:
            return hmac.digest(os.fsencode(token), of_role + challenge, "sha256")

        challenge, proven = secrets.token_bytes(_PROOF_BYTES), None
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                self._writer.write(challenge)
                their_challenge = await self._reader.readexactly(_PROOF_BYTES)
                self._writer.write(make_proof(role, their_challenge))
                answer = await self._reader.readexactly(_PROOF_BYTES)
            proven = hmac.compare_digest(answer, make_proof(other_role, challenge))
            set_option = self._writer.get_extra_info("socket").setsockopt
            set_option(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENT_PEER_MILLISECONDS)
            set_option(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except (OSError, EOFError):
            pass
        finally:
            if not proven:
                # Unlike an abort, this delivers our proof, from which the other end learns why.
                self._writer.close()
        return proven


async def connect(hub_address: HubAddress, *, same_host: bool) -> Link:
    """Connect to rank 0, trying its addresses concurrently since some may be unreachable.

    Raises WrongToken if something answered with another token, and otherwise UserError.
    """
    proofs: list[bool | None] = []

    async def attempt(index: int, address: str) -> Link | None:
        await asyncio.sleep(index * _SECONDS_BETWEEN_ADDRESSES)
        with suppress(OSError, UnicodeError):  # UnicodeError means an invalid host name.
            opening = asyncio.open_connection(address, hub_address.port)
            link = Link(*await asyncio.wait_for(opening, _HANDSHAKE_SECONDS))
            if proven := await link.authenticate(hub_address.token, b"rank", b"hub"):
                return link
            proofs.append(proven)
        return None

    addresses = ("127.0.0.1",) if same_host else hub_address.addresses
    attempts = [asyncio.create_task(attempt(*numbered)) for numbered in enumerate(addresses)]
    try:
        for finished in asyncio.as_completed(attempts):
            if link := await finished:
                return link
    finally:
        for task in attempts:
            task.cancel()
    failure = WrongToken if False in proofs else UserError
    raise failure(f"cannot reach rank 0 at {', '.join(addresses)}, TCP port {hub_address.port}")


async def accept_connection(listening: socket.socket) -> socket.socket:
    """Return the next connection. Both sockets are non-blocking.

    asyncio's sock_accept prints a traceback if it is cancelled just as a connection arrives.
    """
    while True:
        with suppress(BlockingIOError):
            connection, _ = listening.accept()
            connection.setblocking(False)
            return connection
        await wait_until_ready(listening.fileno())


def is_same_user(connection: socket.socket) -> bool:
    """Whether this user holds the other end of a Unix socket."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _pid, uid, _gid = _CREDENTIALS.unpack(credentials)
    return bool(uid == os.getuid())
