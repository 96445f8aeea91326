"""What there is to say about one cell, with a label for each fact."""

from enum import StrEnum

from ucxdiag.findings.culprits import find_hosts_at_fault
from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe_variables
from ucxdiag.text import format_hostlist, format_size


class Fact(StrEnum):
    """Something to say about a cell. The value is its label."""

    VERDICT = "Verdict"
    REASON = "Reason"
    FINDING = "Finding"
    HOSTS = "Only on"
    KNOWN_FAILURE = "Known failure"
    SETTINGS = "Settings"
    FAILED_RUNS = "Failed runs"
    DETECTED = "UCX took it for"
    ACTUAL = "The driver says"
    CACHE = "Memory type cache"
    STAGE = "Stage"
    SIZE = "Size"
    SIGNAL = "Signal"
    FAULT_ADDRESS = "Fault address"
    FRAMES = "Frames"
    BANDWIDTH = "Bandwidth"
    LATENCY = "Latency"
    PATH = "Carried by"
    ROUTE = "Route"
    LIBUCP = "libucp"
    ENVIRONMENT = "Environment"
    OUTPUT = "Output"


def collect_facts(cell: Cell, report: Report) -> dict[Fact, str]:
    """Return the facts that are known about a cell. A value may have several lines."""
    crash = cell.crash
    facts: dict[Fact, str | None] = {
        Fact.VERDICT: cell.verdict,
        Fact.REASON: cell.reason,
        Fact.FINDING: cell.finding,
        Fact.HOSTS: format_hostlist(find_hosts_at_fault(report, [cell.id]))
        if cell.failed
        else None,
        Fact.KNOWN_FAILURE: report.known_failures.get(cell.id),
        Fact.SETTINGS: describe_variables(cell.settings),
        Fact.FAILED_RUNS: f"{cell.failures} of {cell.runs}" if cell.failures else None,
        Fact.DETECTED: cell.detected,
        Fact.ACTUAL: cell.actual,
        Fact.CACHE: {True: "on", False: "off", None: None}[cell.cache_active],
        Fact.STAGE: cell.stage,
        Fact.SIZE: None if cell.size is None else format_size(cell.size),
        Fact.SIGNAL: f"{crash.signal}, first on rank {crash.rank}" if crash else None,
        Fact.FAULT_ADDRESS: _describe_fault_address(cell),
        Fact.FRAMES: "\n".join(crash.frames) if crash else None,
        Fact.BANDWIDTH: _describe_bandwidth(cell),
        Fact.LATENCY: f"{cell.latency_ns:,} ns" if cell.latency_ns else None,
        Fact.PATH: cell.path,
        Fact.ROUTE: _describe_route(cell),
        Fact.LIBUCP: " ".join(filter(None, [cell.ucx_version, cell.libucp])),
        Fact.ENVIRONMENT: "\n".join(f"{name}={value}" for name, value in cell.environment.items()),
        Fact.OUTPUT: cell.log.strip(),
    }
    return {label: value for label, value in facts.items() if value}


def _describe_bandwidth(cell: Cell) -> str | None:
    speed = cell.bandwidth
    return f"{speed.median:.1f} GB/s ({speed.low:.1f} to {speed.high:.1f})" if speed else None


def _describe_route(cell: Cell) -> str | None:
    if cell.route:
        return f"{cell.route} ({cell.route.protocol})" if cell.route.protocol else str(cell.route)
    return f"unknown: {cell.route_reason}" if cell.route_reason and cell.tested else None


def _describe_fault_address(cell: Cell) -> str | None:
    if cell.crash is None or cell.crash.address is None:
        return None
    place = {True: ", inside the device buffer", False: ", outside the device buffers", None: ""}
    return f"{cell.crash.address:#x}{place[cell.crash.in_device_buffer]}"
