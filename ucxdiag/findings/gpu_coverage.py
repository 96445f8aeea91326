"""Which of the hosts' GPUs a run did not test."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ucxdiag.axes import PRESETS
from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.gpus import HostGpu
from ucxdiag.model.report import Report
from ucxdiag.text import format_count, format_hostlist, format_numbers, join_names


def _list_left_out(report: Report) -> list[HostGpu]:
    """Return the GPUs that the ranks could have used, and that no test of GPU memory ran on."""
    hosts_by_rank = {rank: host.name for host in report.stack.hosts for rank in host.ranks}
    pairs = [*report.pairs, *report.gpu_pairs]
    default_path = report.site_mpi.cells if report.site_mpi else []
    used = {
        (hosts_by_rank.get(rank), uuid)
        for cell in (*report.cells, *default_path, *(one for pair in pairs for one in pair.cells))
        if cell.site and cell.on_gpu and cell.verdict != "skipped"
        for rank, uuid in zip(cell.ranks, cell.gpus, strict=False)
    }
    # A host on which nothing ran has a finding of its own.
    tested_hosts = {host for host, _ in used}
    return [
        gpu
        for gpu in report.gpus
        if gpu.usable and gpu.host in tested_hosts and (gpu.host, gpu.uuid) not in used
    ]


def _name_gpus(gpus: Iterable[HostGpu]) -> str:
    """Return a phrase such as "GPUs 2-7 of gpu[001-004]"."""
    numbers: dict[str, list[int]] = defaultdict(list)
    for gpu in gpus:
        numbers[gpu.host].append(gpu.number or 0)
    alike: dict[str, list[str]] = defaultdict(list)
    for host, own in numbers.items():
        alike[format_numbers("GPU", own)].append(host)
    return join_names((f"{which} of {format_hostlist(hosts)}" for which, hosts in alike.items()), 3)


def describe_untested_gpus(report: Report) -> list[str]:
    """Return a phrase for the GPUs that were left out, and one for those that could not be used."""
    phrases = []
    if left_out := _list_left_out(report):
        by_preset = " (--preset default)" if not _tests_every_gpu(report) else ""
        phrases.append(_name_gpus(left_out) + by_preset)
    if count := sum(not gpu.usable for gpu in report.gpus):
        phrases.append(f"{format_count(count, 'GPU')} that this job may not use")
    return phrases


def _tests_every_gpu(report: Report) -> bool:
    preset = PRESETS.get(report.plan.preset)
    return preset is not None and preset.gpu_pairs != "none"


def find_gpu_gaps(report: Report) -> Iterator[Finding]:
    """Yield a finding if the preset should have tested some GPUs, and had no pair for them."""
    paired = {end for pair in report.gpu_pairs for end in pair.ends}
    left_out = [gpu for gpu in _list_left_out(report) if (gpu.host, gpu.number) not in paired]
    if left_out and report.complete and _tests_every_gpu(report):
        yield finding(
            "not-tested",
            summary=f"No test ran on {_name_gpus(left_out)}.",
            next_step="To run every test on two of them, put those two into CUDA_VISIBLE_DEVICES.",
            layer="",
        )
