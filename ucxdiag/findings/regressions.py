"""What changed from one report to another."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from ucxdiag.findings.coverage import has_gaps
from ucxdiag.model.cell import ROUTE_KINDS, Cell, Route
from ucxdiag.model.finding import EXIT_CODES, Finding, Status
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe
from ucxdiag.model.stack import Setting
from ucxdiag.text import collapse

#: Runs differ more from each other than the rounds of one run do, so ranges apart are not enough.
_BANDWIDTH_NOISE = 0.15
Facts = Mapping[str, str | None]
Pairs = list[tuple[Cell, Cell]]


class Difference(Struct):
    """One fact on each side, in words; None where a side does not have it."""

    name: str
    old: str | None
    new: str | None


class BandwidthChange(Struct):
    """Median GB/s of a cell on each side."""

    cell: str
    old: float
    new: float


class RouteChange(Struct):
    cell: str
    old: Route
    new: Route


class Side(Struct, kw_only=True):
    """What one of the two reports says of itself."""

    status: Status
    complete: bool
    emulated: bool


class Diff(Struct, kw_only=True):
    """Lists of strings hold cell ids. A cell that is skipped has not run."""

    #: How bad the change is, which is not how healthy the new stack is.
    status: Status
    summary: str
    old: Side
    new: Side
    #: Passed and now fail; failed and now pass; fail on both sides, but differently.
    broken: list[str]
    fixed: list[str]
    changed: list[str]
    only_old: list[str]
    only_new: list[str]
    stack: list[Difference]
    settings: list[Difference]
    advice: list[Difference]
    bandwidth: list[BandwidthChange]
    #: Where both reports know the route, and its kind or its lanes differ.
    routes: list[RouteChange]
    #: Those of the new report that the old one lacks.
    findings: list[Finding]


def compare_reports(old: Report, new: Report) -> Diff:
    before, after = _ran(old), _ran(new)
    both = [(before[key], cell) for key, cell in after.items() if key in before]
    status, summary = _judge(old, new, both)
    seen = {(finding.id, finding.severity) for finding in old.findings}
    return Diff(
        status=status,
        summary=summary,
        old=_side(old),
        new=_side(new),
        broken=[now.id for was, now in both if now.failed and not was.failed],
        fixed=[now.id for was, now in both if was.failed and not now.failed],
        changed=[n.id for w, n in both if w.failed and n.failed and w.verdict != n.verdict],
        only_old=[key for key in before if key not in after],
        only_new=[key for key in after if key not in before],
        stack=_differences(_stack(old), _stack(new)),
        settings=_differences(_settings(old), _settings(new)) + _defaults(old, new),
        advice=_differences(_advice(old), _advice(new)),
        bandwidth=list(_bandwidth(both)),
        routes=list(_routes(both)),
        findings=[one for one in new.findings if (one.id, one.severity) not in seen],
    )


def _ran(report: Report) -> dict[str, Cell]:
    return {cell.id: cell for cell in report.cells if cell.verdict != "skipped"}


def _users_cells(report: Report) -> list[Cell]:
    """What users' jobs get: the site's own cells, unless MPI leaves UCX."""
    own = (report.site_mpi and report.site_mpi.cells) or report.cells
    return [cell for cell in own if cell.site and cell.verdict != "skipped"]


def _srun_cells(report: Report) -> dict[str, Cell]:
    """By id, with a failure wherever there is one."""
    cells = (cell for start in report.srun if start.starts for cell in start.cells)
    ran = (cell for cell in cells if cell.site and cell.verdict != "skipped")
    return {cell.id: cell for cell in sorted(ran, key=lambda cell: cell.failed)}


def _starts_by_srun(report: Report) -> bool | None:
    if any(found.id == "srun-start-failed" for found in report.findings):
        return False
    return any(start.starts for start in report.srun) or None


def _side(report: Report) -> Side:
    return Side(status=report.status, complete=report.complete, emulated=report.emulated)


def _judge(old: Report, new: Report, both: Pairs) -> tuple[Status, str]:
    site = [(was, now) for was, now in both if now.site]
    before = {cell.id: cell for cell in _users_cells(old)}
    users = [(before[cell.id], cell) for cell in _users_cells(new) if cell.id in before]
    stepped = _srun_cells(old)
    users += [(stepped[key], cell) for key, cell in _srun_cells(new).items() if key in stepped]
    broken = [now for was, now in site + users if now.failed and not was.failed]
    if _starts_by_srun(old) and _starts_by_srun(new) is False:
        return "critical", "MPI no longer starts under srun."
    if core := sorted({cell.allocator for cell in broken if cell.core}):
        return "critical", f"Newly failing under the site's settings: {', '.join(core)}."
    if broken:
        return "warning", "Only edge allocators or unsupported operations newly fail."
    if not any(now.on_gpu for _, now in site):
        return "unknown", "No GPU transfer ran under the site's settings in both reports."
    if not new.complete:
        return "warning", "Nothing newly fails so far, but the new run is incomplete."
    if new.status != "ok" and (old.status == "unknown" or _worse(old.status, new.status)):
        return "warning", f"No cell newly fails, but the result is now {new.status}."
    if has_gaps(new) and not has_gaps(old):
        return "warning", "No cell newly fails, but the new run was not fully tested."
    if any(now.on_gpu and _is_slower(one) for was, now in site for one in _routes([(was, now)])):
        return "warning", "No cell newly fails, but GPU memory takes a slower route than it did."
    if any(change.new < change.old for change in _bandwidth(site)):
        return "warning", "No cell newly fails, but bandwidth fell under the site's settings."
    return "ok", "Nothing newly fails under the site's settings."


def _worse(old: Status, new: Status) -> bool:
    return EXIT_CODES[new] > EXIT_CODES[old]


def _routes(both: Pairs) -> Iterator[RouteChange]:
    for was, now in both:
        old, new = was.route, now.route
        if old and new and (old.kind, set(old.lanes)) != (new.kind, set(new.lanes)):
            yield RouteChange(now.id, old, new)


def _is_slower(change: RouteChange) -> bool:
    return ROUTE_KINDS.index(change.new.kind) > ROUTE_KINDS.index(change.old.kind)


def _bandwidth(both: Pairs) -> Iterator[BandwidthChange]:
    for was, now in both:
        old, new = was.bandwidth, now.bandwidth
        if old and new and old.size == new.size:
            apart = new.high < old.low or new.low > old.high
            if apart and abs(new.median - old.median) > _BANDWIDTH_NOISE * max(
                old.median, new.median
            ):
                yield BandwidthChange(now.id, old.median, new.median)


def _differences(old: Facts, new: Facts) -> list[Difference]:
    names = dict.fromkeys([*old, *new])
    return [Difference(n, old.get(n), new.get(n)) for n in names if old.get(n) != new.get(n)]


def _stack(report: Report) -> Facts:
    ucx, mpi, cuda = report.stack.ucx, report.stack.mpi, report.stack.cuda
    loads = {True: "load", False: "do not load", None: None}
    works = {True: "works", False: "fails", None: "not tested"}
    path = report.site_mpi
    return {
        "UCX": ucx.version,
        "libucp": ucx.path,
        "UCX's CUDA transports": loads[ucx.cuda_transports],
        "UCX's CUDA hooks": loads[ucx.cuda_hooks],
        "ucx.conf files": ", ".join(ucx.config_files) or None,
        "MPI": mpi.vendor and f"{mpi.vendor} {mpi.version or ''}".strip(),
        "libmpi": mpi.path,
        "Users' MPI path": f"{path.path} ({works[path.works]})" if path else None,
        "NIXL": next((host.nixl.version for host in report.stack.hosts if host.nixl), None),
        "Driver": cuda.driver,
        "CUDA": cuda.version,
        "libcudart": cuda.runtime_path,
        "GPUs": ", ".join(gpu.name for gpu in cuda.gpus) or None,
        "Peer memory module": report.stack.hosts[0].node.peermem if report.stack.hosts else None,
        "Emulated driver": "yes" if report.emulated else "no",
        "Hosts": collapse(host.name for host in report.stack.hosts) or None,
    }


def _settings(report: Report) -> Facts:
    ucx = {one.name: _setting_words(one) for one in report.stack.ucx.settings}
    return ucx | report.stack.mpi.settings


def _setting_words(setting: Setting) -> str:
    value = setting.value or '""'
    if setting.shipped:  # The path of UCX's own file changes with every upgrade.
        return f"{value} (comes with UCX)"
    state = {"effective": "", "unknown": ", unknown to this UCX"}.get(setting.state, ", invalid")
    return f"{value} ({setting.source}{state})"


def _defaults(old: Report, new: Report) -> list[Difference]:
    before = {one.name: one.default for one in old.stack.ucx.settings if one.default is not None}
    return [
        Difference(f"Default of {one.name}", before[one.name], one.default)
        for one in new.stack.ucx.settings
        if one.default is not None and before.get(one.name, one.default) != one.default
    ]


def _advice(report: Report) -> Facts:
    advice = report.recommendation
    if advice and not advice.variables:
        words = "nothing to change"
    elif advice and advice.verified:
        words = describe(dict(sorted(advice.variables.items())))
        words += ", for the affected jobs only" if advice.scope == "affected-jobs" else ""
    else:
        words = "no verified fix"
    return {
        "Result": report.status,
        "Recommendation": words,
        "Guard": report.guard.outcome if report.guard else None,
        **{f"Site's {one.name}": one.standing for one in report.workarounds},
        **{f"Finding {one.id}": one.severity for one in reversed(report.findings)},
    }
