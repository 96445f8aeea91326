"""Sending through each RDMA adapter alone, since UCX itself uses only a few of a host's adapters.

A port is tested against the port of the same name on another host, or else between two ranks of
its own host. The test calls libucp or NIXL, with no transport but those of that port.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import cycle

from ucxdiag.cluster.hub import RankLost
from ucxdiag.matrix.causes import find_cause
from ucxdiag.matrix.layout import Case, Column, make_spec
from ucxdiag.matrix.pair import PairRunner, RunContext
from ucxdiag.model import tls
from ucxdiag.model.adapters import Adapter, AdapterState
from ucxdiag.model.cell import Cell, Ranks
from ucxdiag.model.net_devices import (
    allows_device,
    list_rdma_ports,
    list_wanted_devices,
    names_device,
)
from ucxdiag.model.routes import Route
from ucxdiag.model.settings import Change
from ucxdiag.model.stack import Host

#: Every UCX recognises GPU memory that was allocated before it started.
_SEND = Case("ucp", "driver", None, "alloc-first", "send")
#: The UCX inside NIXL's wheel can be called only through NIXL.
_NIXL_WRITE = _SEND._replace(transport="nixl", operation="put")
#: A send that fails for one of these causes would fail through any adapter.
_FAULTS_OF_THE_STACK = ("setting-fatal", "ucx-no-cuda", "memtype-misdetect", "pool-oom")
_UCX_ERROR = re.compile(r"UCX +(?:ERROR|FATAL) +(.{1,200})")
#: These states say more about a port, so they stand if any of its host's ranks has them.
_BY_PRECEDENCE: tuple[AdapterState, ...] = ("untested", "unavailable", "down", "left-out")


def list_adapters(hosts: Iterable[Host]) -> list[Adapter]:
    """Return the ports of the ranks' hosts, as they stand before any test.

    A site may give each rank an adapter of its own, so a port is tested if any rank may use it.
    """
    found: dict[tuple[str, str], list[Adapter]] = defaultdict(list)
    for host in hosts:
        for port, state, reason in _describe_ports(host):
            adapter = Adapter(host=host.name, port=port, state=state, reason=reason)
            found[host.name, port].append(adapter)
    return [min(views, key=lambda one: _BY_PRECEDENCE.index(one.state)) for views in found.values()]


def _describe_ports(host: Host) -> Iterator[tuple[str, AdapterState, str]]:
    ucx, ports = host.ucx, host.node.rdma_ports
    allows_rdma = bool(_keep_only_rdma(host))
    for port, link in ports.items():
        if not allows_rdma:
            yield port, "left-out", "UCX_TLS allows no RDMA transport"
        elif not allows_device(ucx, port):
            yield port, "left-out", "UCX_NET_DEVICES leaves it out"
        elif link != "ACTIVE":
            yield port, "down", f"its state is {link}"
        elif ucx.net_devices is not None and port not in ucx.net_devices:
            yield port, "unavailable", "it is active, but UCX does not open it"
        else:
            yield port, "untested", "no other rank of the run has a port of this name"
    for name in list_wanted_devices(ucx) if allows_rdma else []:
        if ":" in name and not any(names_device(ucx, name, port) for port in ports):
            yield name, "unavailable", "UCX_NET_DEVICES names it, but there is no such port"


def _keep_only_rdma(host: Host) -> str | None:
    setting = host.ucx.effective_setting("UCX_TLS")
    return tls.keep_only_rdma(setting.value if setting else "all")


class AdapterTests:
    """Tests adapters on a run's pairs of ranks, and writes the results into them."""

    def __init__(self, context: RunContext, pairs: list[Ranks], adapters: list[Adapter]) -> None:
        self._context = context
        #: For each port that is to be tested, its adapters by host.
        self._by_port: dict[str, dict[str, Adapter]] = defaultdict(dict)
        for adapter in adapters:
            if adapter.state == "untested":
                self._by_port[adapter.port][adapter.host] = adapter
        self._ranks_on: dict[str, list[int]] = defaultdict(list)
        for rank in dict.fromkeys(rank for pair in pairs for rank in pair):
            self._ranks_on[context.hub.get_host_name(rank)].append(rank)

    async def run(self) -> None:
        """Test every port. A sound one takes one pair of processes for every two hosts."""
        await asyncio.gather(*map(self._test_port, self._by_port, range(len(self._by_port))))

    async def _test_port(self, port: str, turn: int) -> None:
        """Test the port of this name on every host. `turn` spreads the ports over the ranks."""
        adapters = [one for one in self._by_port[port].values() if one.host in self._ranks_on]
        if len(adapters) == 1 and len(self._ranks_on[adapters[0].host]) > 1:
            await self._test(adapters[0], adapters[0], adapters, turn)
        if len(adapters) < 2:
            return
        pairs = [[*both] for both in zip(adapters[::2], adapters[1::2], strict=False)]
        tests = [self._test(both[0], both[1], both, turn) for both in pairs]
        if len(adapters) % 2:
            tests.append(self._test(adapters[-1], adapters[0], adapters[-1:], turn))
        await asyncio.gather(*tests)
        await self._find_sides_at_fault(adapters, turn)

    async def _find_sides_at_fault(self, adapters: list[Adapter], turn: int) -> None:
        """Test each end of a failing pair again, against a port that works if there is one."""
        suspects = [one for one in adapters if one.state == "fails"]
        failures = [(one, self._by_port[one.port][one.peer or ""], one.reason) for one in suspects]
        if len(suspects) == len(adapters) == 3:
            # The first host was in both pairs, so the other two may be sound.
            await self._test(suspects[1], suspects[2], suspects[1:], turn)
            suspects = [one for one in adapters if one.state == "fails"]
        sound = cycle(one for one in adapters if one.state == "works")
        await asyncio.gather(
            *(
                self._test(one, peer, [one], turn)
                for one, peer in zip(suspects, sound, strict=False)
            )
        )
        for own, peer, reason in failures:
            if own.state == peer.state == "works":
                own.reason = f"it works with another host, but not with {peer.host}: {reason}"

    async def _test(self, own: Adapter, peer: Adapter, judged: list[Adapter], turn: int) -> None:
        """Send between two ports, and give the result to those in `judged`."""
        first, second = self._ranks_on[own.host], self._ranks_on[peer.host]
        ranks = first[turn % len(first)], second[(turn + (own is peer)) % len(second)]
        for adapter in judged:
            if adapter.state == "untested":
                adapter.reason = "its test did not finish"
        with suppress(RankLost):
            cell, remark = await self._find_deciding_send(own.port, ranks)
            for adapter in judged:
                _record(adapter, cell, remark)
                adapter.peer = peer.host if adapter is own else own.host

    async def _find_deciding_send(self, port: str, ranks: Ranks) -> tuple[Cell, str]:
        """Return the send that decides a port's state, and a clause about the other sends.

        A failure counts only when a second pair of processes has failed too.
        """
        on_gpu = await self._send("driver", port, ranks)
        if on_gpu.verdict == "pass":
            return on_gpu, ""
        on_host = await self._send("host", port, ranks)
        if on_host.verdict != "pass":
            return on_host, ""
        if on_gpu.failed and on_gpu.finding not in _FAULTS_OF_THE_STACK:
            again = await self._send("driver", port, ranks)
            if again.failed:
                return again, "host memory arrives, but GPU memory does not"
            return again, f"it failed once, and then passed: {_quote_failure(on_gpu)}"
        return on_host, f"GPU memory could not be sent: {_quote_failure(on_gpu)}"

    async def _send(self, allocator: str, port: str, ranks: Ranks) -> Cell:
        hosts = self._context.hosts_of(ranks)
        is_in_wheel = any(host.ucx.origin == "nixl" for host in hosts)
        case = (_NIXL_WRITE if is_in_wheel else _SEND)._replace(allocator=allocator)
        transports = _keep_only_rdma(hosts[0]) or tls.keep_only_rdma("all")
        change = Change({"UCX_NET_DEVICES": port, "UCX_TLS": transports})
        runner = PairRunner(self._context, ranks, record=lambda cells: None, finished={})
        cell = await runner.run_fresh(make_spec(case, Column(change, "vary"), change))
        if cell.failed:
            cell.finding = find_cause(cell, [host.ucx for host in hosts])
        return cell


def _record(adapter: Adapter, cell: Cell, remark: str) -> None:
    adapter.cell, adapter.verdict, adapter.route = cell.id, cell.verdict, None
    adapter.state, adapter.carries_gpu_memory = "untested", False
    lanes = cell.route.lanes if cell.route else []
    if cell.verdict != "pass":
        if cell.failed and cell.finding not in _FAULTS_OF_THE_STACK:
            adapter.state = "fails"
        adapter.reason = ": ".join(filter(None, [remark, _quote_failure(cell)]))
    elif lanes and adapter.port not in list_rdma_ports(lanes):
        adapter.reason = f"the test's data went over {', '.join(lanes)}"
    else:
        adapter.state, adapter.reason, adapter.carries_gpu_memory = "works", remark, cell.on_gpu
        if route := cell.route:  # It is not judged, since the test rules out faster routes.
            adapter.route = Route(kind=route.kind, lanes=route.lanes, protocol=route.protocol)


def _quote_failure(cell: Cell) -> str:
    """Return why a send failed or was skipped, with the first error that UCX logged."""
    logged = _UCX_ERROR.search(cell.log)
    return f"{cell.reason} (UCX: {logged[1].strip()})" if logged else cell.reason
