"""Recognising the report of a fatal signal, as each handler, debugger and runtime words it."""

import re

from ucxdiag.explain.events import Line, Reason, Signal
from ucxdiag.text import signal_name

_NAME = r"(?P<name>SIG(?:SEGV|BUS|ABRT|ILL|FPE))"
_WORDS = r"(?P<name>Segmentation [Ff]ault|Bus [Ee]rror|Aborted|Illegal instruction|Floating.point)"
_BY_UCX = r"Caught signal (?P<name>\d{1,2}) \("
_IN_UCX_MAIL = r"^(?P<name>invalid) permissions for mapped object"
_REPORTS = [
    re.compile(pattern)
    for pattern in (
        _BY_UCX,
        rf"Signal: {_WORDS}",  # Open MPI
        rf"(?:received|terminated with) signal {_NAME}",  # gdb, cuda-gdb, gfortran
        rf"Fatal Python error: {_WORDS}",
        rf"signal \(?\d{{1,2}}(?:\.-?\d+)?\)?(?: \(-?\d+\))?: {_WORDS}",  # Julia
        rf"{_NAME} \(0x\w+\) at pc=",  # the JVM
        rf"Caught error: {_WORDS}",  # MVAPICH
        rf"forrtl: severe \(\d+\): {_NAME}",
        r"Caught signal number (?P<name>\d{1,2}) ",  # PETSc
        rf"\*\*\* {_NAME} ",  # glog and Abseil
        rf"^{_WORDS}: \d+$",  # MXNet
        r"(?P<name>Segfault) encountered",  # vLLM
        r"Sanitizer: (?P<name>SEGV) on",
        _IN_UCX_MAIL,
    )
]
_MAYBE = re.compile(r"ignal|SIG|Seg|SEG|Bus|Abort|Illegal|Floating|invalid perm")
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
    if not _MAYBE.search(line.text):
        return None
    for report in _REPORTS:
        if found := report.search(line.text):
            name = found["name"]
            name = signal_name(int(name)) if name.isdigit() else _NAMES.get(name[:3].lower(), name)
            if name not in _NAMES.values():
                return None
            signal = Signal(name, [line], caught_by_ucx=report.pattern in (_BY_UCX, _IN_UCX_MAIL))
            _note_details(signal, line)
            return signal
    return None


def is_detail(line: Line) -> bool:
    """Whether the line continues a report, as Open MPI's and the JVM's do."""
    return bool(_DETAIL.search(line.text))


def add_detail(signal: Signal, line: Line) -> None:
    if _note_details(signal, line):
        signal.lines.append(line)


def _note_details(signal: Signal, line: Line) -> bool:
    for reason, pattern in _REASONS.items():
        if signal.reason == "unknown" and pattern.search(line.text):
            signal.reason = reason
            _note_address(signal, line)
            return True
    return _note_address(signal, line)


def _note_address(signal: Signal, line: Line) -> bool:
    found = _ADDRESS.search(line.text)
    # A handler that raises the signal again reports the sender's pid in place of an address.
    resent = signal.reason == "unknown" and "Failing at" in line.text
    if not found or resent or signal.address is not None:
        return False
    signal.address = 0 if found[1] == "(nil)" else int(found[1], 16)
    return True
