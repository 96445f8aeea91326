"""The pairs of GPUs: a line for the first screen, and a table of their routes and bandwidths."""

from ucxdiag.model.cell import get_median_bandwidth
from ucxdiag.model.report import GpuPair, Report
from ucxdiag.render.cells import group_by
from ucxdiag.render.document import Block, Section, Table
from ucxdiag.render.overview import name_verdict
from ucxdiag.render.speed import describe_route, format_speed
from ucxdiag.text import format_count, format_size

#: A sweep of many hosts shows only this many tables, those with odd pairs first.
_MAX_TABLES = 8
_LINKS = {"nvlink": "NVLink", "pcie": "PCIe", "none": "none", None: "unknown"}


def summarise_gpu_pairs(report: Report, command: str) -> str:
    """Return how many GPUs and pairs were tested, and how they did. `command` shows the table."""
    ran = [pair for pair in report.gpu_pairs if pair.has_run]
    if not ran:
        return ""
    gpus = {end for pair in ran for end in pair.ends}
    sentences = [f"Tested {len(gpus):,} GPUs, in {format_count(len(ran), 'pair')}."]
    sound = [pair.cell for pair in ran if not _is_odd(pair)]
    if failing := sum(pair.cell.failed for pair in ran):
        sentences.append(f"{format_count(failing, 'pair')} {'fails' if failing == 1 else 'fail'}.")
    if slow := sum(pair.is_slow for pair in ran):
        sentences.append(f"{format_count(slow, 'pair')} {'is' if slow == 1 else 'are'} slow.")
    if speeds := sorted(map(get_median_bandwidth, sound)):
        figures = " to ".join(dict.fromkeys(map(format_speed, (speeds[0], speeds[-1]))))
        routes = (describe_route(cell.route) for cell in sound)
        which = "Data moves" if len(sound) == len(ran) else "In the others, data moves"
        sentences.append(
            f"{which} at {figures} GB/s, {' or '.join(list(dict.fromkeys(routes))[:3])}."
        )
    return " ".join([*sentences, f"`{command}` has the table."])


def _is_odd(pair: GpuPair) -> bool:
    return pair.has_run and (pair.cell.failed or pair.is_slow)


def build_gpu_pairs_section(report: Report) -> Section:
    """Return the section with a table for each host, or for each two hosts."""
    groups = sorted(
        group_by(report.gpu_pairs, lambda pair: pair.hosts).items(),
        key=lambda group: not any(map(_is_odd, group[1])),
    )
    blocks: list[Block] = []
    for (first, second), pairs in groups[:_MAX_TABLES]:
        where = f"Within {first}" if first == second else f"From {first} to {second}"
        size = next((pair.cell.bandwidth.size for pair in pairs if pair.cell.bandwidth), 0)
        messages = f", with messages of {format_size(size)}" if size else ""
        heads = ["GPUs", "Link", "GB/s", "Result", "Route"]
        blocks += [f"{where}{messages}:", Table(heads, list(map(_build_row, pairs)))]
    if (more := len(groups) - _MAX_TABLES) > 0:
        blocks.append(f"The JSON has {format_count(more, 'more table')}.")
    return Section("Pairs of GPUs", blocks)


def _build_row(pair: GpuPair) -> list[str]:
    cell = pair.cell
    result = "ok" if cell.verdict == "pass" else name_verdict(cell.verdict)
    if _is_odd(pair):
        result = result.upper() if cell.failed else "SLOW"
    return [
        f"{pair.numbers[0]} and {pair.numbers[1]}",
        _LINKS[pair.link] if pair.is_within_host else "network",
        format_speed(cell.bandwidth.median) if cell.bandwidth else "",
        result,
        describe_route(cell.route) if cell.route else "unknown" if cell.bandwidth else "",
    ]
