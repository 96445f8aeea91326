"""Parsing a stack frame in any tool's style, and finding the stack trace that it continues."""

import re

from ucxdiag.explain.events import Frame, Line, Trace
from ucxdiag.model.frames import owner_of_logged_frame

_DEPTH = r"(?P<depth>\d{1,4})"
#: Each tool's name, a literal that its frames contain, and their pattern. The literal spares most
#: lines the search. A pattern may match anywhere, so that an unknown prefix does no harm.
_STYLES = [
    (style, literal, re.compile(pattern))
    for style, literal, pattern in (
        (
            "glibc",
            "[0x",
            rf"(?<!\S)(?:[\[(] ?(?=\d)|#)?(?:{_DEPTH}[\]):]? )?(?P<place>[^\s()\[\]]{{1,400}}+)"
            r"(?:\((?P<function>[^+]{0,900}?)(?:[+-](?:0x)?[0-9a-fA-F]+)?\))? ?\[0x[0-9a-fA-F]+\]",
        ),
        (
            "ucx",
            " 0x",
            rf"(?<!\S){_DEPTH} 0x[0-9a-fA-F]{{12,16}} (?P<function>.{{1,900}}?)\(\)"
            r"(?: (?P<place>\S*))?$",
        ),
        ("torch", "frame #", rf"frame #{_DEPTH}: (?P<function>.*?) \(0x\w+ in (?P<place>\S+)\)"),
        (
            "gdb",
            "#",
            rf"(?<!\S)#{_DEPTH} (?=0x[0-9a-fA-F]{{4}}|<signal|\S+ \((?:\)|\w+=|\.\.\.))"
            r"(?:0x[0-9a-fA-F]+ ?(?:in )?)?(?P<function>.*?)"
            r"(?: \(.*?)??(?: (?:at|from) (?P<place>\S+))?$",
        ),
        (
            "gdb-stop",
            " in ",
            r"^0x[0-9a-fA-F]{12,16} in (?P<function>.*?) \([^()]*\)"
            r"(?: (?:at|from) (?P<place>\S+))?$",
        ),
        (
            "jvm",
            " [",
            r"(?<!\S)[CV] \[(?P<place>[^\]+ ]{1,200})\+0x[0-9a-fA-F]+\](?: (?P<function>[^+]+))?",
        ),
        (
            "fortran",
            "Unknown",
            r"(?<!\S)(?P<place>\S{1,80}) [0-9A-F]{16} (?P<function>\S+) Unknown",
        ),
        ("jvm", "java", r"^(?:# )?[Jj] (?:\d+%? )?(?:[cC][12] )?(?P<function>\S+)\((?P<place>)"),
        (
            "glog",
            "@ 0x",
            r"^@ 0x[0-9a-fA-F]{4,16} (?:\d+ |\(unknown\) )?(?P<function>.+)(?P<place>)",
        ),
        (
            # Native frames in the form of Python's, as TVM's handler prints them under vLLM.
            "tvm",
            'File "',
            r'File "(?P<place><unknown>|[^"]+\.(?:c|cc|cpp|h|inl|S))", line \d+, '
            r"in (?P<function>.+)",
        ),
        ("python-c", "Binary file", r'Binary file "(?P<place>[^"]+)", at (?P<function>[^+]*)\+'),
        ("python", 'File "', r'File "(?P<place>[^"]+)", line \d+ in (?P<function>\S+)'),
        (
            "julia",
            " at ",
            r"^(?P<function>[^\s(]{1,200}|unknown function \(ip: \w+\))"
            r" at (?P<place>[./]\S+?)(?::\d+(?: \[inlined\])?| \(unknown line\))$",
        ),
        (
            "py-spy",
            " (",
            r"^(?P<function>\S{1,200}) \((?P<place>\S+\.(?:so[.\d]*|(?:pyx?|c|h|inl|cpp):\d+))\)$",
        ),
    )
]
_NAMELESS = re.compile(r"|\?+|Unknown|\(unknown\)|unknown function.*|0x\w+")
#: A stack is not continued after this many lines of something else.
_MAX_GAP = 2000


def parse_frame(line: Line) -> Frame | None:
    """Return the stack frame that the line shows, if any."""
    if line.text.startswith("========= "):
        return None  # compute-sanitizer shows where a call was made, not where anything crashed.
    for style, literal, pattern in _STYLES:
        if literal in line.text and (found := pattern.search(line.text)):
            function, place = (found["function"] or "").strip(), found["place"] or ""
            if _NAMELESS.fullmatch(function):
                function = ""
            if style == "glibc" and place.isdigit():
                return Frame(line, style, int(place), "", "", "unknown")
            depth = found.groupdict().get("depth")
            if style == "glibc" and not depth and found.start() and found["function"] is None:
                continue  # Any sentence may end with a word and an address.
            owner = "python" if style == "python" else owner_of_logged_frame(function, place)
            return Frame(line, style, int(depth) if depth else None, function, place, owner)
    return None


def find_trace(frame: Frame, traces: list[Trace]) -> Trace | None:
    """Return which of its process's traces the frame continues, or None if it begins a new one.

    The stacks of several threads or unlabelled ranks may be interleaved.
    """
    traces = [trace for trace in traces if frame.line.number - _last_line(trace) < _MAX_GAP]
    same_style = [
        trace for trace in traces if trace.frames and trace.frames[-1].style == frame.style
    ]
    frameless = [trace for trace in traces if not trace.frames]
    if frame.depth is None:
        if frameless and frameless[-1] is traces[-1]:
            return frameless[-1]
        gap = 50 if frame.line.rank else 2
        return (
            same_style[-1]
            if same_style and frame.line.number - _last_line(same_style[-1]) <= gap
            else None
        )

    depth = frame.depth
    shallower = [trace for trace in same_style if (trace.frames[-1].depth or 0) < depth]
    if not shallower:
        return frameless[0] if frameless else None
    newest = max(trace.frames[0].line.number for trace in same_style)

    def distance(trace: Trace) -> tuple[bool, int, int]:
        # A stack that has not grown since the newest one began has probably ended.
        last = trace.frames[-1]
        ended = last.line.number < newest and bool(last.depth)
        return ended, depth - (last.depth or 0), last.line.number

    return min(reversed(shallower), key=distance)


def _last_line(trace: Trace) -> int:
    if trace.frames:
        return trace.frames[-1].line.number
    return trace.signal.lines[-1].number if trace.signal and trace.signal.lines else 0
