"""A report as gauges for node_exporter's textfile collector: counts, not a series for each cell."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, get_args

from ucxdiag.findings.culprits import list_hosts_to_drain
from ucxdiag.findings.failures import counts_against_site
from ucxdiag.findings.hosts import find_usual_stack
from ucxdiag.findings.severity import rate_failures
from ucxdiag.model.cell import Verdict
from ucxdiag.model.finding import EXIT_CODES
from ucxdiag.model.report import Report
from ucxdiag.render.cells import group_by, name_row
from ucxdiag.text import printable

#: The labels of one series, and its value.
Sample = tuple[Mapping[str, str | None], float]


class Gauge(NamedTuple):
    """A metric, with its help text and its series."""

    name: str
    meaning: str
    samples: Iterable[Sample]


def render_report_as_prometheus(report: Report) -> str:
    """Return a report in Prometheus's text format."""
    return render_fleet_as_prometheus({"": report})


def render_fleet_as_prometheus(fleet: Mapping[str, Report]) -> str:
    """Return reports in Prometheus's text format, each with any name that it has as a label."""
    families: dict[str, list[str]] = {}
    for label, report in fleet.items():
        origin = {"report": label} if label else {}
        for name, meaning, samples in _build_gauges(report):
            head = f"# HELP ucxdiag_{name} {meaning}\n# TYPE ucxdiag_{name} gauge\n"
            families.setdefault(head, []).extend(
                f"ucxdiag_{name}{_format_labels({**origin, **labels})} {value:.15g}\n"
                for labels, value in samples
            )
    return "".join(head + "".join(lines) for head, lines in families.items() if lines)


def _build_gauges(report: Report) -> list[Gauge]:
    stack, drain = find_usual_stack(report.stack), set(list_hosts_to_drain(report))
    versions = {
        "ucx_version": stack.ucx.version,
        "mpi": stack.mpi.vendor,
        "mpi_version": stack.mpi.version,
        "cuda_version": stack.cuda.version,
        "driver_version": stack.cuda.driver,
        "ucxdiag_version": report.ucxdiag_version,
    }
    failures = Counter[str](
        rate_failures([cell])
        for cell in report.cells_with_gpu_pairs
        if counts_against_site(cell, report)
    )
    accepted = report.baseline.accepted_findings if report.baseline else []
    findings = Counter(
        (finding.id, "accepted" if index in accepted else finding.severity)
        for index, finding in enumerate(report.findings)
    )
    hosts = Counter((host.status, host.state) for host in report.host_results)
    return [
        _build_plain_gauge(
            "status",
            "The exit status of the run: 0 ok, 1 warning, 2 critical, 3 unknown.",
            EXIT_CODES[report.effective_status],
        ),
        _build_plain_gauge("complete", "0 if the run is incomplete.", report.complete),
        _build_plain_gauge("emulated", "1 if the CUDA driver was emulated.", report.emulated),
        _build_plain_gauge(
            "last_run_timestamp_seconds", "When the run started.", _parse_start_time(report)
        ),
        _build_plain_gauge("duration_seconds", "How long the run took.", report.seconds),
        _build_plain_gauge(
            "fix_available", "1 if a change was verified.", bool(report.verified_variables)
        ),
        _build_plain_gauge(
            "fix_latency_ratio",
            "Small host messages' time with the fix over their time without.",
            report.recommendation.latency_ratio if report.recommendation else None,
        ),
        Gauge("info", "The stack that was tested.", [(versions, 1)]),
        Gauge(
            "site_failures",
            "Cells that fail under the site's settings, without known failures.",
            [({"severity": level}, failures[level]) for level in ("critical", "warning")],
        ),
        Gauge(
            "cells", "Cells by verdict. Only the site's decide the status.", _count_cells(report)
        ),
        Gauge(
            "findings",
            "Findings by id.",
            (({"id": key, "severity": level}, count) for (key, level), count in findings.items()),
        ),
        Gauge(
            "hosts",
            "Hosts by result.",
            (({"status": key, "state": state}, count) for (key, state), count in hosts.items()),
        ),
        Gauge(
            "host_status",
            "Each host's result: 0 ok, 1 warning, 2 critical, 3 unknown.",
            (({"host": host.name}, EXIT_CODES[host.status]) for host in report.host_results),
        ),
        Gauge(
            "host_at_fault",
            "1 for a host to drain.",
            (({"host": host.name}, host.name in drain) for host in report.host_results),
        ),
        Gauge(
            "bandwidth_bytes_per_second",
            "The lowest median bandwidth under the site's settings.",
            _sample_bandwidth(report),
        ),
    ]


def _count_cells(report: Report) -> Iterator[Sample]:
    """Yield a count for every verdict, so that a series goes back to zero instead of vanishing."""
    groups = group_by(report.cells, lambda cell: (cell.site, cell.transport))
    for (site, transport), cells in groups.items():
        counts = Counter(cell.verdict for cell in cells)
        labels = {"settings": "site" if site else "other", "transport": transport}
        yield from (({**labels, "verdict": name}, counts[name]) for name in get_args(Verdict))


def _sample_bandwidth(report: Report) -> Iterator[Sample]:
    measured = (cell for cell in report.cells if cell.site and cell.bandwidth)
    groups = group_by(measured, lambda cell: (cell.transport, name_row(cell)))
    for (transport, row), cells in groups.items():
        lowest = min(cell.bandwidth.median for cell in cells if cell.bandwidth)
        yield {"transport": transport, "allocator": row}, lowest * 1e9


def _parse_start_time(report: Report) -> float | None:
    try:
        started = datetime.fromisoformat(report.started)
    except ValueError:
        return None
    return started.replace(tzinfo=started.tzinfo or UTC).timestamp()


def _build_plain_gauge(name: str, meaning: str, value: float | None) -> Gauge:
    """Return a gauge with one series and no labels, or with no series if the value is None."""
    return Gauge(name, meaning, [] if value is None else [({}, value)])


def _format_labels(labels: Mapping[str, str | None]) -> str:
    pairs = ",".join(f'{name}="{_escape(value or "")}"' for name, value in labels.items())
    return f"{{{pairs}}}" if pairs else ""


def _escape(value: str) -> str:
    lines = (
        printable(line).replace("\\", "\\\\").replace('"', '\\"') for line in value.split("\n")
    )
    return "\\n".join(lines)
