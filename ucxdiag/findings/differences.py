"""Everything that differs between two reports, be it for better or worse."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from ucxdiag.findings.regressions import (
    CellPairs,
    find_regressions,
    has_bandwidth_fallen,
    index_cells_that_ran,
)
from ucxdiag.model.cell import get_median_bandwidth
from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.report import Report
from ucxdiag.model.routes import Route
from ucxdiag.model.settings import describe_variables
from ucxdiag.model.stack import Setting
from ucxdiag.text import format_hostlist

Facts = Mapping[str, str | None]


class Difference(Struct):
    """A fact that differs, in words. It is None for a report that does not have it."""

    name: str
    old: str | None
    new: str | None


class BandwidthChange(Struct):
    """A cell's median bandwidth in each report, in GB/s."""

    cell: str
    old: float
    new: float


class RouteChange(Struct):
    """A cell's route in each report."""

    cell: str
    old: Route
    new: Route


class Side(Struct, kw_only=True):
    """What one of the two reports says of itself."""

    status: Status
    complete: bool
    emulated: bool


class Diff(Struct, kw_only=True):
    """All that differs between two reports.

    The lists of strings hold cell ids. A skipped cell counts as not having run.
    """

    #: How bad the change is, which is not how healthy the new stack is.
    status: Status
    summary: str
    old: Side
    new: Side
    #: Cells that passed and now fail.
    broken: list[str]
    #: Cells that failed and now pass.
    fixed: list[str]
    #: Cells that fail in both reports, but with different verdicts.
    changed: list[str]
    only_old: list[str]
    only_new: list[str]
    stack: list[Difference]
    settings: list[Difference]
    advice: list[Difference]
    bandwidth: list[BandwidthChange]
    #: The routes that both reports know, and whose kind or lanes differ.
    routes: list[RouteChange]
    #: The findings of the new report that the old one lacks.
    findings: list[Finding]


def compare_reports(old: Report, new: Report) -> Diff:
    """Return what differs between two reports, and how bad the change is."""
    before, after = index_cells_that_ran(old.cells), index_cells_that_ran(new.cells)
    both = [(before[cell_id], cell) for cell_id, cell in after.items() if cell_id in before]
    regressions = find_regressions(old, new)
    seen = {(finding.id, finding.severity) for finding in old.findings}
    return Diff(
        status=regressions.status,
        summary=regressions.summary,
        old=_summarise_side(old),
        new=_summarise_side(new),
        broken=[now.id for was, now in both if now.failed and not was.failed],
        fixed=[now.id for was, now in both if was.failed and not now.failed],
        changed=[
            now.id for was, now in both if was.failed and now.failed and was.verdict != now.verdict
        ],
        only_old=[cell_id for cell_id in before if cell_id not in after],
        only_new=[cell_id for cell_id in after if cell_id not in before],
        stack=_compare_facts(_describe_stack(old), _describe_stack(new)),
        settings=_compare_facts(_describe_settings(old), _describe_settings(new))
        + _compare_defaults(old, new),
        advice=_compare_facts(_describe_advice(old), _describe_advice(new)),
        bandwidth=list(_compare_bandwidths(both)),
        routes=list(_compare_routes(both)),
        findings=[
            finding for finding in new.findings if (finding.id, finding.severity) not in seen
        ],
    )


def _summarise_side(report: Report) -> Side:
    return Side(status=report.own_status, complete=report.complete, emulated=report.emulated)


def _compare_routes(both: CellPairs) -> Iterator[RouteChange]:
    for was, now in both:
        old, new = was.route, now.route
        if old and new and (old.kind, set(old.lanes)) != (new.kind, set(new.lanes)):
            yield RouteChange(now.id, old, new)


def _compare_bandwidths(both: CellPairs) -> Iterator[BandwidthChange]:
    for was, now in both:
        if has_bandwidth_fallen(was, now) or has_bandwidth_fallen(now, was):
            yield BandwidthChange(now.id, get_median_bandwidth(was), get_median_bandwidth(now))


def _compare_facts(old: Facts, new: Facts) -> list[Difference]:
    names = dict.fromkeys([*old, *new])
    return [
        Difference(name, old.get(name), new.get(name))
        for name in names
        if old.get(name) != new.get(name)
    ]


def _describe_stack(report: Report) -> Facts:
    ucx, mpi, cuda = report.stack.ucx, report.stack.mpi, report.stack.cuda
    loads = {True: "load", False: "do not load", None: None}
    works = {True: "works", False: "fails", None: "not tested"}
    default = report.site_mpi
    return {
        "UCX": ucx.version,
        "libucp": ucx.path,
        "UCX's CUDA transports": loads[ucx.cuda_transports],
        "UCX's CUDA hooks": loads[ucx.cuda_hooks],
        "ucx.conf files": ", ".join(ucx.config_files) or None,
        "MPI": f"{mpi.vendor} {mpi.version or ''}".strip() if mpi.vendor else None,
        "libmpi": mpi.path,
        "Users' MPI path": f"{default.path} ({works[default.works]})" if default else None,
        "NIXL": next((host.nixl.version for host in report.stack.hosts if host.nixl), None),
        "Driver": cuda.driver,
        "CUDA": cuda.version,
        "libcudart": cuda.runtime_path,
        "GPUs": ", ".join(gpu.name for gpu in cuda.gpus) or None,
        "Peer memory module": report.stack.hosts[0].node.peermem if report.stack.hosts else None,
        "Emulated driver": "yes" if report.emulated else "no",
        "Hosts": format_hostlist(host.name for host in report.stack.hosts) or None,
    }


def _describe_settings(report: Report) -> Facts:
    ucx = {setting.name: _describe_setting(setting) for setting in report.stack.ucx.settings}
    return ucx | report.stack.mpi.settings


def _describe_setting(setting: Setting) -> str:
    value = setting.value or '""'
    if setting.shipped:  # The path of UCX's own file changes with every upgrade.
        return f"{value} (comes with UCX)"
    state = {"effective": "", "unknown": ", unknown to this UCX"}.get(setting.state, ", invalid")
    return f"{value} ({setting.source}{state})"


def _compare_defaults(old: Report, new: Report) -> list[Difference]:
    before = {
        setting.name: setting.default
        for setting in old.stack.ucx.settings
        if setting.default is not None
    }
    return [
        Difference(f"Default of {setting.name}", before[setting.name], setting.default)
        for setting in new.stack.ucx.settings
        if setting.default is not None
        and before.get(setting.name, setting.default) != setting.default
    ]


def _describe_advice(report: Report) -> Facts:
    fix = report.recommendation
    if fix and not fix.variables:
        words = "nothing to change"
    elif fix and fix.verified:
        words = describe_variables(dict(sorted(fix.variables.items())))
        words += ", for the affected jobs only" if fix.scope == "affected-jobs" else ""
    else:
        words = "no verified fix"
    return {
        "Result": report.own_status,
        "Recommendation": words,
        "Guard": report.guard.outcome if report.guard else None,
        **{f"Site's {setting.name}": setting.standing for setting in report.workarounds},
        # Of several findings with one id, the most severe has to come last to be kept.
        **{f"Finding {finding.id}": finding.severity for finding in reversed(report.findings)},
    }
