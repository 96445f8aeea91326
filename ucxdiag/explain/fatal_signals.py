"""Recognising the report of a fatal signal, as each handler, debugger and runtime words it."""

import re

from ucxdiag.explain.events import Line, Reason, Signal
from ucxdiag.text import signal_name

_NAME = r"(?P<name>SIG(?:SEGV|BUS|ABRT|ILL|FPE))"
_DESCRIPTION = (
    r"(?P<name>Segmentation [Ff]ault|Bus [Ee]rror|Aborted|Illegal instruction|Floating.point)"
)
_BY_UCX = r"Caught signal (?P<name>\d{1,2}) \("
#: The end of UCX's report, on a line of its own.
_UCX_REASON_ALONE = r"^(?P<name>invalid) permissions for mapped object"
_REPORTS = [
    re.compile(pattern)
    for pattern in (
        _BY_UCX,
        rf"Signal: {_DESCRIPTION}",  # Open MPI
        rf"(?:received|terminated with) signal {_NAME}",  # gdb, cuda-gdb, gfortran
        rf"Fatal Python error: {_DESCRIPTION}",
        rf"signal \(?\d{{1,2}}(?:\.-?\d+)?\)?(?: \(-?\d+\))?: {_DESCRIPTION}",  # Julia
        rf"{_NAME} \(0x\w+\) at pc=",  # the JVM
        rf"Caught error: {_DESCRIPTION}",  # MVAPICH
        rf"forrtl: severe \(\d+\): {_NAME}",
        r"Caught signal number (?P<name>\d{1,2}) ",  # PETSc
        rf"\*\*\* {_NAME} ",  # glog and Abseil
        rf"^{_DESCRIPTION}: \d+$",  # MXNet
        r"(?P<name>Segfault) encountered",  # vLLM
        r"Sanitizer: (?P<name>SEGV) on",
        _UCX_REASON_ALONE,
    )
]
#: Every report has one of these, which spares most lines the searches above.
_PREFILTER = re.compile(r"ignal|SIG|Seg|SEG|Bus|Abort|Illegal|Floating|invalid perm")
#: Signals by the first three letters of their description.
_NAMES = {
    "seg": "SIGSEGV",
    "inv": "SIGSEGV",
    "bus": "SIGBUS",
    "abo": "SIGABRT",
    "ill": "SIGILL",
    "flo": "SIGFPE",
}
_REASONS: dict[Reason, re.Pattern[str]] = {
    "forbidden": re.compile(r"[Ii]nvalid permissions|SEGV_ACCERR|signal \(11\.2\)|signal 11 \(2\)"),
    "unmapped": re.compile(r"[Aa]ddress not mapped|SEGV_MAPERR|signal \(11\.1\)|signal 11 \(1\)"),
    "unbacked": re.compile(r"(?i)non-?exist[ae]nt physical address|BUS_ADRERR"),
    "protection": re.compile(r"Sent by the kernel|SI_KERNEL|Signal code: \(128\)|\(11\.128\)"),
}
_ADDRESS = re.compile(
    r"(?:at address:?|si_addr:|unknown address|\(@) ?(\(nil\)|0[xX][0-9a-fA-F]{1,16})"
)
_DETAIL = re.compile(r"Signal code: |Failing at address: |siginfo: si_signo")


def parse_signal(line: Line) -> Signal | None:
    """Return the fatal signal that the line reports, if any."""
    if not _PREFILTER.search(line.text):
        return None
    for report in _REPORTS:
        if found := report.search(line.text):
            name = found["name"]
            name = signal_name(int(name)) if name.isdigit() else _NAMES.get(name[:3].lower(), name)
            if name not in _NAMES.values():
                return None
            signal = Signal(
                name, [line], caught_by_ucx=report.pattern in (_BY_UCX, _UCX_REASON_ALONE)
            )
            _record_details(signal, line)
            return signal
    return None


def is_detail(line: Line) -> bool:
    """Whether the line continues a report, as Open MPI's and the JVM's do."""
    return bool(_DETAIL.search(line.text))


def add_detail(signal: Signal, line: Line) -> None:
    """Add the line to the signal's report if it gives a missing reason or address."""
    if _record_details(signal, line):
        signal.lines.append(line)


def _record_details(signal: Signal, line: Line) -> bool:
    """Fill in the signal's reason and address from the line, and return whether either was new."""
    for reason, pattern in _REASONS.items():
        if signal.reason == "unknown" and pattern.search(line.text):
            signal.reason = reason
            _record_address(signal, line)
            return True
    return _record_address(signal, line)


def _record_address(signal: Signal, line: Line) -> bool:
    found = _ADDRESS.search(line.text)
    # A handler that raises the signal again reports the sender's pid in place of an address.
    resent = signal.reason == "unknown" and "Failing at" in line.text
    if not found or resent or signal.address is not None:
        return False
    signal.address = 0 if found[1] == "(nil)" else int(found[1], 16)
    return True
