"""Findings about the GPUs and the pairs of GPUs that fail, are slow, or could not be tested."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.failures import counts_against_site, list_evidence
from ucxdiag.findings.severity import rate_failures
from ucxdiag.findings.speed import describe_slow_routes
from ucxdiag.model.cell import get_median_bandwidth
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import GpuPair, Report
from ucxdiag.text import first_sentence, join_names

_MAX_EVIDENCE = 4


class _Fault(NamedTuple):
    """Some pairs that have the same fault, and where it lies."""

    #: A phrase that follows "transfers": "to and from GPU 5 of gpu001 (PCI 0000:CB:00.0)".
    where: str
    pairs: list[GpuPair]


def find_gpu_faults(report: Report) -> Iterator[Finding]:
    """Yield a finding for each GPU, or else each host's pairs, with a fault that others lack."""
    site_cells = [cell for cell in report.cells if cell.site and cell.plain_memory]
    ran = [pair for pair in report.gpu_pairs if pair.has_run]
    passing = [pair for pair in ran if not pair.cell.failed]
    failing = [pair for pair in ran if counts_against_site(pair.cell, report)]
    slow = [pair for pair in passing if pair.is_slow]
    fast = [pair for pair in passing if not pair.is_slow]
    not_run = [pair for pair in report.gpu_pairs if not pair.has_run]
    # A fault that all of a host's pairs have is the stack's, if the other cells tell of it too.
    if any(cell.failed for cell in site_cells):
        failing = _keep_on_same_hosts(failing, passing)
    if any(cell.has_slow_route for cell in site_cells):
        slow = _keep_on_same_hosts(slow, fast)
    searches: list[tuple[list[GpuPair], list[GpuPair], Callable[[_Fault, Report], Finding]]] = [
        (failing, passing, _build_failure_finding),
        (slow, fast, _build_slow_finding),
        (not_run, ran, _build_gap_finding),
    ]
    for faulty, sound, build in searches:
        yield from (build(fault, report) for fault in _locate(faulty, sound, report))


def _keep_on_same_hosts(faulty: list[GpuPair], sound: list[GpuPair]) -> list[GpuPair]:
    """Return the faulty pairs whose hosts also have a sound pair."""
    hosts = {pair.hosts for pair in sound}
    return [pair for pair in faulty if pair.hosts in hosts]


def list_hosts_to_blame(report: Report) -> Iterator[tuple[str, GpuPair]]:
    """Yield each failing pair with the host of each of its GPUs that works with no other GPU."""
    sound = _collect_gpus(pair for pair in report.gpu_pairs if pair.cell.verdict == "pass")
    for pair in report.gpu_pairs:
        if counts_against_site(pair.cell, report):
            suspects = [end for end in pair.ends if end not in sound] or pair.ends
            yield from ((host, pair) for host, _ in suspects)


def is_due_to_faulty_gpu(found: Finding, report: Report) -> bool:
    """Whether a finding about the other cells shows only that a rank's own GPU is faulty."""
    cells = [
        cell
        for cell in (*report.cells, *(cell for pair in report.pairs for cell in pair.cells))
        if cell.failed and cell.id in found.cells
    ]
    # A fault of some other kind of memory is the stack's, whichever GPU it was seen on.
    if not any(cell.plain_memory or cell.ended_at_start_up for cell in cells):
        return False
    pair_cells = [pair.cell for pair in report.gpu_pairs if pair.has_run]
    sound = {uuid for cell in pair_cells if not cell.failed for uuid in cell.gpus}
    faulty = {
        uuid for cell in pair_cells if counts_against_site(cell, report) for uuid in cell.gpus
    } - sound
    hosts_with_sound = {gpu.host for gpu in report.gpus if gpu.uuid in sound}
    faulty &= {gpu.uuid for gpu in report.gpus if gpu.host in hosts_with_sound}
    return all(faulty.intersection(cell.gpus) for cell in cells)


def _collect_gpus(pairs: Iterable[GpuPair]) -> set[tuple[str, int]]:
    return {end for pair in pairs for end in pair.ends}


def _locate(faulty: list[GpuPair], sound_pairs: list[GpuPair], report: Report) -> Iterator[_Fault]:
    """Blame a GPU that is faulty with each of its partners, if two of those work with others."""
    sound, left = _collect_gpus(sound_pairs), faulty
    for end in sorted(_collect_gpus(faulty) - sound):
        own = [pair for pair in faulty if end in pair.ends]
        if sum(not sound.isdisjoint(pair.ends) for pair in own) >= 2:
            bus = "".join(f" (PCI {bus_id})" for bus_id in _list_bus_ids([end], report))
            yield _Fault(f"to and from GPU {end[1]} of {end[0]}{bus}", own)
            left = [pair for pair in left if end not in pair.ends]
    by_hosts: dict[tuple[str, str], list[GpuPair]] = defaultdict(list)
    for pair in left:
        by_hosts[pair.hosts].append(pair)
    for hosts, pairs in by_hosts.items():
        numbers = join_names((f"{pair.numbers[0]}-{pair.numbers[1]}" for pair in pairs), 6)
        several = f"in the pairs of GPUs {numbers} of {' and '.join(dict.fromkeys(hosts))}"
        yield _Fault(several if len(pairs) > 1 else f"between {pairs[0].name}", pairs)


def _list_bus_ids(ends: Sequence[tuple[str, int]], report: Report) -> list[str]:
    return [
        gpu.bus_id
        for end in ends
        for gpu in report.gpus
        if (gpu.host, gpu.number) == end and gpu.bus_id
    ]


def _identify_gpus(fault: _Fault, report: Report) -> list[str]:
    return [
        f"{pair.name}: {', '.join([*_list_bus_ids(pair.ends, report), *pair.cell.gpus])}"
        for pair in fault.pairs[:_MAX_EVIDENCE]
    ]


def _build_failure_finding(fault: _Fault, report: Report) -> Finding:
    cells = [pair.cell for pair in fault.pairs]
    return finding(
        "gpu-failed",
        severity=rate_failures(cells),
        summary=f"Transfers {fault.where} fail: {cells[0].reason.rstrip('.')}.",
        evidence=[*list_evidence(cells[0]), *_identify_gpus(fault, report)],
        cells=[cell.id for cell in cells],
    )


def _build_slow_finding(fault: _Fault, report: Report) -> Finding:
    cells, first = [pair.cell for pair in fault.pairs], fault.pairs[0]
    if routes := [cell.route for cell in cells if cell.route and cell.has_slow_route]:
        how = f"their data {describe_slow_routes(routes)}"
    else:
        speed = get_median_bandwidth(first.cell)
        how = f"{speed:.3g} GB/s, where other pairs reach {first.usual_bandwidth:.3g}"
    timings = [
        f"{pair.name}: {get_median_bandwidth(pair.cell):.3g} GB/s, "
        f"{pair.cell.route or 'by an unknown route'}"
        for pair in fault.pairs[:_MAX_EVIDENCE]
    ]
    return finding(
        "slow-path",
        summary=f"Transfers {fault.where} are slow: {how}.",
        evidence=[*timings, *_identify_gpus(fault, report)],
        next_step="Compare these GPUs with the others in `nvidia-smi topo -m` and "
        "`nvidia-smi nvlink --status`, and see that no other job is using them.",
        layer="system",
        cells=[cell.id for cell in cells],
    )


def _build_gap_finding(fault: _Fault, report: Report) -> Finding:
    cell = fault.pairs[0].cell
    why = "a GPU has too little free memory" if cell.failed else first_sentence(cell.reason)
    return finding(
        "not-tested",
        summary=f"Transfers {fault.where} could not be tested: {why}.",
        evidence=_identify_gpus(fault, report),
        next_step="See in `nvidia-smi` what else is using these GPUs, and run again without it.",
        layer="",
        cells=[pair.cell.id for pair in fault.pairs],
    )
