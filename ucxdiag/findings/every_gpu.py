"""Findings about single GPUs and pairs of GPUs that fail or are slow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.failures import counts_against_site, list_evidence
from ucxdiag.findings.severity import rate_failures
from ucxdiag.findings.speed import describe_slow_routes
from ucxdiag.model.cell import Bandwidth, get_median_bandwidth
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import GpuPair, Report
from ucxdiag.text import (
    format_count,
)

#: NVLink is taken to join all of a host's GPUs if it joins all but one, and those are this many.
_ENOUGH_ON_NVLINK = 3


def find_usual_bandwidths(pairs: Sequence[GpuPair]) -> list[Bandwidth | None]:
    """Return, for each pair, what the faster of the pairs with the same GPUs and link achieve.

    A GPU that has lost its NVLinks shows only PCIe, so it is compared with the pairs on NVLink.
    """
    timings: dict[object, list[Bandwidth]] = defaultdict(list)
    for pair in pairs:
        if pair.cell.bandwidth and pair.cell.verdict == "pass":
            timings[pair.model, pair.is_within_host, pair.link].append(pair.cell.bandwidth)
    # The upper quartile is a healthy pair's even where one GPU of three is slow.
    usual = {
        key: sorted(group, key=lambda timing: timing.median)[3 * len(group) // 4]
        for key, group in timings.items()
    }
    cut_off = _find_gpus_without_nvlink(pairs)
    links = ("nvlink" if cut_off.intersection(pair.ends) else pair.link for pair in pairs)
    return [
        usual.get((pair.model, pair.is_within_host, link))
        for pair, link in zip(pairs, links, strict=True)
    ]


def _find_gpus_without_nvlink(pairs: Iterable[GpuPair]) -> set[tuple[str, int]]:
    """Return each GPU, by host and number, that is the only one of its host with no NVLink."""
    found = set()
    for group in _group_by_hosts(pair for pair in pairs if pair.is_within_host):
        linked = {end for pair in group if pair.link == "nvlink" for end in pair.ends}
        others = {end for pair in group for end in pair.ends} - linked
        if len(others) == 1 and len(linked) >= _ENOUGH_ON_NVLINK:
            found |= others
    return found


def _group_by_hosts(pairs: Iterable[GpuPair]) -> Iterable[list[GpuPair]]:
    groups: dict[tuple[str, str], list[GpuPair]] = defaultdict(list)
    for pair in pairs:
        groups[pair.hosts].append(pair)
    return groups.values()


class _Fault(NamedTuple):
    """Some pairs that fail or are slow, and where the fault lies."""

    #: A phrase that follows "transfers": "to and from GPU 5 of gpu001 (PCI 0000:CB:00.0)".
    where: str
    pairs: list[GpuPair]


def find_gpu_faults(report: Report) -> Iterator[Finding]:
    """Yield a finding for each GPU or group of pairs that fails or is slow where others are not."""
    site_cells = [cell for cell in report.cells if cell.site and cell.plain_memory]
    fails_anyway = any(cell.failed for cell in site_cells)
    is_slow_anyway = any(cell.has_slow_route for cell in site_cells)
    for group in _group_by_hosts(report.gpu_pairs):
        ran = [pair for pair in group if pair.cell.verdict != "skipped"]
        failing = [pair for pair in ran if counts_against_site(pair.cell, report)]
        # A fault that every pair has is the stack's, and the other cells' findings tell of it.
        if not (fails_anyway and failing == ran):
            yield from map(_build_failure_finding, _locate(failing, ran, report))
        passing = [pair for pair in ran if not pair.cell.failed]
        slow = [pair for pair in passing if pair.is_slow]
        if not (is_slow_anyway and slow == passing):
            yield from map(_build_slow_finding, _locate(slow, passing, report))


def is_due_to_faulty_gpu(found: Finding, report: Report) -> bool:
    """Whether a finding of no known cause is about cells that all ran on a GPU which is faulty."""
    passing = [pair for pair in report.gpu_pairs if pair.cell.verdict == "pass"]
    if found.id != "cell-failed" or not passing:
        return False
    faulty = {uuid for pair in report.gpu_pairs if pair.cell.failed for uuid in pair.cell.gpus}
    faulty -= {uuid for pair in passing for uuid in pair.cell.gpus}
    cells = (*report.cells, *(cell for pair in report.pairs for cell in pair.cells))
    return all(
        faulty.intersection(cell.gpus) for cell in cells if cell.failed and cell.id in found.cells
    )


def _locate(faulty: list[GpuPair], ran: list[GpuPair], report: Report) -> Iterator[_Fault]:
    """Blame a GPU that is faulty with each of its partners, if two of those work with others."""
    sound = {end for pair in ran if pair not in faulty for end in pair.ends}
    left = faulty
    for end in sorted({end for pair in faulty for end in pair.ends} - sound):
        own = [pair for pair in faulty if end in pair.ends]
        if sum(not sound.isdisjoint(pair.ends) for pair in own) >= 2:
            gpu = next(gpu for gpu in report.gpus if (gpu.host, gpu.number) == end)
            bus = f" (PCI {gpu.bus_id})" if gpu.bus_id else ""
            yield _Fault(f"to and from GPU {gpu.number} of {gpu.host}{bus}", own)
            left = [pair for pair in left if pair not in own]
    if left:
        more = f", and in {format_count(len(left) - 3, 'more pair')}" if len(left) > 3 else ""
        yield _Fault(f"between {', between '.join(pair.name for pair in left[:3])}{more}", left)


def _list_uuids(pairs: Sequence[GpuPair]) -> list[str]:
    return [f"{pair.name}: {', '.join(pair.cell.gpus)}" for pair in pairs[:4]]


def _build_failure_finding(fault: _Fault) -> Finding:
    cells = [pair.cell for pair in fault.pairs]
    if all(cell.verdict == "out-of-memory" and not cell.tested for cell in cells):
        return finding(
            "not-tested",
            summary=f"There was too little free GPU memory to test transfers {fault.where}.",
            evidence=_list_uuids(fault.pairs),
            next_step="See in `nvidia-smi` what holds the memory, and run again without it.",
            layer="",
            cells=[cell.id for cell in cells],
        )
    return finding(
        "gpu-failed",
        severity=rate_failures(cells),
        summary=f"Transfers {fault.where} fail: {cells[0].reason.rstrip('.')}.",
        evidence=[*list_evidence(cells[0]), *_list_uuids(fault.pairs)],
        cells=[cell.id for cell in cells],
    )


def _build_slow_finding(fault: _Fault) -> Finding:
    cells = [pair.cell for pair in fault.pairs]
    if routes := [cell.route for cell in cells if cell.route and cell.has_slow_route]:
        how = f"their data {describe_slow_routes(routes)}"
    else:
        first = fault.pairs[0]
        how = (
            f"{get_median_bandwidth(first.cell):.3g} GB/s, "
            f"where other pairs reach {first.usual_bandwidth:.3g}"
        )
    return finding(
        "slow-path",
        summary=f"Transfers {fault.where} are slow: {how}.",
        evidence=[*map(_describe_timing, fault.pairs[:4]), *_list_uuids(fault.pairs)],
        next_step="Compare these GPUs with the others in `nvidia-smi topo -m` and "
        "`nvidia-smi nvlink --status`, and see that no other job is using them.",
        layer="system",
        cells=[cell.id for cell in cells],
    )


def _describe_timing(pair: GpuPair) -> str:
    route = pair.cell.route or "by an unknown route"
    return f"{pair.name}: {get_median_bandwidth(pair.cell):.3g} GB/s, {route}"
