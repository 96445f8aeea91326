"""A report as gauges for node_exporter's textfile collector: counts, not a series for each cell."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, get_args

from ucxdiag.findings.culprits import hosts_to_drain
from ucxdiag.findings.hosts import usual_stack
from ucxdiag.model.cell import Verdict
from ucxdiag.model.finding import EXIT_CODES
from ucxdiag.model.report import Report
from ucxdiag.render.grid import counts_against_site, grouped, row_name
from ucxdiag.render.wording import shown_status
from ucxdiag.text import printable

Sample = tuple[Mapping[str, str | None], float]


class Gauge(NamedTuple):
    name: str
    meaning: str
    samples: Iterable[Sample]


def report_prometheus(report: Report) -> str:
    return fleet_prometheus({"": report})


def fleet_prometheus(fleet: Mapping[str, Report]) -> str:
    """A report's name, if it has one, is a label of each of its series."""
    families: dict[str, list[str]] = {}
    for label, report in fleet.items():
        origin = {"report": label} if label else {}
        for name, meaning, samples in _gauges(report):
            head = f"# HELP ucxdiag_{name} {meaning}\n# TYPE ucxdiag_{name} gauge\n"
            families.setdefault(head, []).extend(
                f"ucxdiag_{name}{_labels({**origin, **labels})} {value:.15g}\n"
                for labels, value in samples
            )
    return "".join(head + "".join(lines) for head, lines in families.items() if lines)


def _gauges(report: Report) -> list[Gauge]:
    stack, drain = usual_stack(report.stack), set(hosts_to_drain(report))
    versions = {
        "ucx_version": stack.ucx.version,
        "mpi": stack.mpi.vendor,
        "mpi_version": stack.mpi.version,
        "cuda_version": stack.cuda.version,
        "driver_version": stack.cuda.driver,
        "ucxdiag_version": report.ucxdiag_version,
    }
    failures = Counter(cell.core for cell in report.cells if counts_against_site(cell, report))
    findings = Counter((finding.id, finding.severity) for finding in report.findings)
    hosts = Counter((host.status, host.state) for host in report.host_results)
    return [
        _single(
            "status",
            "Result under the site's settings: 0 ok, 1 warning, 2 critical, 3 unknown.",
            EXIT_CODES[shown_status(report)],
        ),
        _single("complete", "0 if the run is incomplete.", report.complete),
        _single("emulated", "1 if the CUDA driver was emulated.", report.emulated),
        _single("last_run_timestamp_seconds", "When the run started.", _timestamp(report)),
        _single("duration_seconds", "How long the run took.", report.seconds),
        _single("fix_available", "1 if a change was verified.", bool(report.verified_variables)),
        _single(
            "fix_latency_ratio",
            "Small host messages' time with the fix over their time without.",
            report.recommendation.latency_ratio if report.recommendation else None,
        ),
        Gauge("info", "The stack that was tested.", [(versions, 1)]),
        Gauge(
            "site_failures",
            "Cells that fail under the site's settings, without known failures.",
            [
                ({"severity": "critical"}, failures[True]),
                ({"severity": "warning"}, failures[False]),
            ],
        ),
        Gauge("cells", "Cells by verdict. Only the site's decide the status.", _cells(report)),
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
            _bandwidth(report),
        ),
    ]


def _cells(report: Report) -> Iterator[Sample]:
    """Every verdict has a series, so that a count goes back to zero instead of vanishing."""
    for (site, transport), cells in grouped(report.cells, lambda c: (c.site, c.transport)).items():
        counts = Counter(cell.verdict for cell in cells)
        labels = {"settings": "site" if site else "other", "transport": transport}
        yield from (({**labels, "verdict": name}, counts[name]) for name in get_args(Verdict))


def _bandwidth(report: Report) -> Iterator[Sample]:
    measured = (cell for cell in report.cells if cell.site and cell.bandwidth)
    for (transport, row), cells in grouped(measured, lambda c: (c.transport, row_name(c))).items():
        lowest = min(cell.bandwidth.median for cell in cells if cell.bandwidth)
        yield {"transport": transport, "allocator": row}, lowest * 1e9


def _timestamp(report: Report) -> float | None:
    try:
        started = datetime.fromisoformat(report.started)
    except ValueError:
        return None
    return started.replace(tzinfo=started.tzinfo or UTC).timestamp()


def _single(name: str, meaning: str, value: float | None) -> Gauge:
    return Gauge(name, meaning, [] if value is None else [({}, value)])


def _labels(labels: Mapping[str, str | None]) -> str:
    pairs = ",".join(f'{name}="{_escaped(value or "")}"' for name, value in labels.items())
    return f"{{{pairs}}}" if pairs else ""


def _escaped(value: str) -> str:
    lines = (
        printable(line).replace("\\", "\\\\").replace('"', '\\"') for line in value.split("\n")
    )
    return "\\n".join(lines)
