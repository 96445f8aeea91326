"""Rank 0's open port. Strangers can reach it, so they get only a bounded share of its resources."""

import asyncio
import errno
import fcntl
import ipaddress
import os
import secrets
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ucxdiag.cluster.link import HubAddress, Link, accept_connection
from ucxdiag.cluster.ranks import Master, RankInfo
from ucxdiag.errors import UserError

#: This many connections may be unproven at once, besides one for each rank of the job.
_SPARE_HANDSHAKES = 32
#: When more are waiting, the oldest unproven one is dropped, once it has had this long.
_SECONDS_TO_PROVE = 0.2
_SECONDS_BETWEEN_LOOKUPS = 0.5
#: Debian gives a host's own name this address, while other hosts know it by its real ones.
_DEBIANS_OWN_ADDRESS = "127.0.1.1"
_SIOCGIFADDR = 0x8915


class Listener:
    """Passes each connection that proves the job's token to `serve`, until it is closed."""

    def __init__(
        self,
        sockets: list[socket.socket],
        token: str,
        ranks: int,
        serve: Callable[[Link], Awaitable[None]],
    ) -> None:
        #: Whether a peer has answered with another token.
        self.saw_wrong_token = False
        self._token, self._serve = token, serve
        self._max_handshakes = ranks + _SPARE_HANDSHAKES
        #: When each unproven connection came, the oldest first.
        self._handshakes: dict[Link, float] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._accepting = [asyncio.create_task(self._accept(one)) for one in sockets]

    def close(self) -> None:
        """Stop listening. The links that have been proved stay open."""
        for task in self._accepting:
            task.cancel()
        for link in self._handshakes:
            link.close()

    async def _accept(self, listening: socket.socket) -> None:
        # asyncio's own server accepts all that is waiting, until the descriptors run out.
        loop = asyncio.get_running_loop()
        with listening:
            listening.setblocking(False)
            while True:
                await self._make_room()
                try:
                    connection = await accept_connection(listening)
                    link = Link(*await asyncio.open_connection(sock=connection))
                except OSError:
                    await asyncio.sleep(_SECONDS_TO_PROVE)
                    self._drop_oldest()
                    continue
                self._handshakes[link] = loop.time()
                task = asyncio.create_task(self._admit(link))
                self._connections.add(task)
                task.add_done_callback(self._connections.discard)

    async def _make_room(self) -> None:
        if len(self._handshakes) >= self._max_handshakes:
            oldest, since = next(iter(self._handshakes.items()))
            await asyncio.sleep(since + _SECONDS_TO_PROVE - asyncio.get_running_loop().time())
            if oldest in self._handshakes:
                self._drop_oldest()

    def _drop_oldest(self) -> None:
        if oldest := next(iter(self._handshakes), None):
            del self._handshakes[oldest]
            oldest.close()

    async def _admit(self, link: Link) -> None:
        proven = await link.authenticate(self._token, b"hub", b"rank")
        self._handshakes.pop(link, None)
        self.saw_wrong_token |= proven is False
        if proven:
            await self._serve(link)


async def listen(
    serve: Callable[[Link], Awaitable[None]], rank_info: RankInfo
) -> tuple[Listener, HubAddress]:
    """Start to listen for a job's ranks. Return the listener, and how they can reach it.

    Unless MASTER_ADDR and MASTER_PORT say where, the port is a free one and the token is new.
    """
    if master := rank_info.master:
        token, sockets = master.token, await _bind_master_address(master)
        addresses = tuple(one.getsockname()[0] for one in sockets)
    else:
        token = secrets.token_hex(16)
        try:
            sockets = [_bind("127.0.0.1" if rank_info.one_host else "", 0)]
        except OSError as error:
            raise _describe_failure("a port", error) from None
        addresses = ("127.0.0.1",) if rank_info.one_host else _list_own_addresses()
    hub_address = HubAddress(token, sockets[0].getsockname()[1], addresses)
    return Listener(sockets, token, rank_info.size, serve), hub_address


async def _bind_master_address(master: Master) -> list[socket.socket]:
    """Return a socket on each of this host's addresses that MASTER_ADDR names."""
    addresses, sockets = await _resolve(master), []
    if addresses == [_DEBIANS_OWN_ADDRESS] and not _is_numeric(master.address):
        addresses = [""]
    for address in addresses:
        try:
            sockets.append(_bind(address, master.port))
        except OSError as error:
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                port = f"TCP port {master.port} (from MASTER_PORT) for RANK 0"
                raise _describe_failure(port, error) from None
    if not sockets:
        raise UserError(
            f"RANK is 0, but MASTER_ADDR ({master.address}) is not an address of this host. Give "
            "RANK=0 only to the host that it names. If that address is forwarded here, set "
            "MASTER_ADDR=0.0.0.0 for this rank"
        )
    return sockets


async def _resolve(master: Master) -> list[str]:
    """Return the addresses of MASTER_ADDR. A pod's name may appear only after it has started."""
    look_up = asyncio.get_running_loop().getaddrinfo
    with suppress(TimeoutError, UnicodeError):  # UnicodeError means an invalid host name.
        async with asyncio.timeout(master.join_seconds):
            while True:
                with suppress(socket.gaierror):
                    found = await look_up(master.address, None, type=socket.SOCK_STREAM)
                    return list(dict.fromkeys(str(entry[4][0]) for entry in found))
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKUPS)
    raise UserError(f"MASTER_ADDR ({master.address}) is not the name of any host")


def _is_numeric(address: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(address))
    return False


def _bind(address: str, port: int) -> socket.socket:
    """Return a listening socket. An empty address stands for every interface."""
    is_dual = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in address else socket.AF_INET
    return socket.create_server(
        (address, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=is_dual
    )


def _describe_failure(port: str, error: OSError) -> UserError:
    return UserError(f"cannot open {port}: {os.strerror(error.errno or 0)}")


def _list_own_addresses() -> tuple[str, ...]:
    addresses = []
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                addresses.append(socket.inet_ntoa(answer[20:24]))
    outward = [address for address in addresses if not address.startswith("127.")]
    return (socket.gethostname(), *outward[:16])
