"""How the pairs of GPUs compare with those of an earlier report."""

from collections import defaultdict
from collections.abc import Iterator

from ucxdiag.model.report import GpuPair, Report
from ucxdiag.text import format_count


def match_gpu_pairs(old: Report, pairs: list[GpuPair], *, is_sweep: bool) -> list[GpuPair | None]:
    """Return the old report's result for each of these pairs, or None where it has none.

    A sweep's hosts are each compared with themselves. Two ranks may land on any host.
    """
    earlier = {
        (is_sweep and pair.hosts, pair.cell.id): pair for pair in old.gpu_pairs if pair.has_run
    }
    return [earlier.get((is_sweep and pair.hosts, pair.cell.id)) for pair in pairs]


def list_newly_tested_failures(old: Report, new: Report) -> Iterator[GpuPair]:
    """Yield the failing pairs that the old report did not test, unless it knew of their GPU."""
    is_sweep = bool(new.pairs)

    def name_gpus(pair: GpuPair) -> set[object]:
        return set(pair.ends if is_sweep else pair.numbers)

    def collect(*, failed: bool) -> set[object]:
        alike = (pair for pair in old.gpu_pairs if pair.cell.failed == failed and pair.has_run)
        return {gpu for pair in alike for gpu in name_gpus(pair)}

    known = collect(failed=True) - collect(failed=False)
    matches = match_gpu_pairs(old, new.gpu_pairs, is_sweep=is_sweep)
    for was, now in zip(matches, new.gpu_pairs, strict=True):
        if now.has_run and now.cell.failed and not was and known.isdisjoint(name_gpus(now)):
            yield now


def describe_lost_gpus(old: Report, new: Report) -> str:
    """Return a phrase such as "8 GPUs of gpu001" if fewer are tested now, or else an empty one."""

    def count_by_host(report: Report) -> dict[str, int]:
        numbers: dict[str, set[int]] = defaultdict(set)
        for pair in report.gpu_pairs:
            for host, number in pair.ends if pair.has_run else []:
                numbers[host].add(number)
        return {host: len(own) for host, own in numbers.items()}

    before, after = count_by_host(old), count_by_host(new)
    for host in dict.fromkeys(host.name for host in new.stack.hosts):
        # A host that the old run did not have is compared with its smallest one.
        count = before.get(host, 0 if new.pairs else min(before.values(), default=0))
        if count > after.get(host, 0):
            return f"{format_count(count, 'GPU')} of {host if host in before else 'a host'}"
    return ""
