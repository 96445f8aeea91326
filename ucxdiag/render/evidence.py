"""What was observed in one cell, as labelled facts."""

from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe


def size_words(size: int) -> str:
    for unit, bits in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size and size % (1 << bits) == 0:
            return f"{size >> bits} {unit}"
    return f"{size} B"


def facts_of(cell: Cell, report: Report) -> dict[str, str]:
    """Those that are known. A value may have several lines."""
    crash, speed = cell.crash, cell.bandwidth
    facts: dict[str, object] = {
        "Verdict": cell.verdict,
        "Reason": cell.reason,
        "Finding": cell.finding,
        "Known failure": report.known_failures.get(cell.id),
        "Settings": describe(cell.settings),
        "Failed runs": f"{cell.failures} of {cell.runs}" if cell.failures else None,
        "UCX took it for": cell.detected,
        "The driver says": cell.actual,
        "Memory type cache": {True: "on", False: "off", None: None}[cell.cache_active],
        "Stage": cell.stage,
        "Size": None if cell.size is None else size_words(cell.size),
        "Signal": crash and f"{crash.signal}, first on rank {crash.rank}",
        "Fault address": _fault_address(cell),
        "Frames": crash and "\n".join(crash.frames),
        "Bandwidth": speed and f"{speed.median:.1f} GB/s ({speed.low:.1f} to {speed.high:.1f})",
        "Carried by": cell.path,
        "libucp": " ".join(filter(None, [cell.ucx_version, cell.libucp])),
        "Environment": "\n".join(f"{name}={value}" for name, value in cell.environment.items()),
        "Output": cell.log.strip(),
    }
    return {label: str(value) for label, value in facts.items() if value}


def _fault_address(cell: Cell) -> str | None:
    if cell.crash is None or cell.crash.address is None:
        return None
    place = {True: ", inside the device buffer", False: ", outside the device buffers", None: ""}
    return f"{cell.crash.address:#x}{place[cell.crash.in_device_buffer]}"
