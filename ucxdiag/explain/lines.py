"""Recovering lines as the program wrote them, without colours, quoting or a launcher's prefixes."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ucxdiag.explain.events import Line

#: A longer line is parsed in overlapping pieces.
_MAX_LENGTH, _OVERLAP = 1200, 200
_ESCAPE = re.compile(
    r"(?:\x1b|\^\[|\\033|\\x1b|\\u001b|\u241b|#033)\[[0-9;?]{0,40}[A-Za-z]"
    r"|\x1b\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|\x1b\(B"
)
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b-\u200f\ufeff\ufffd]")
_SPACES = re.compile(r"\s+")
#: Where a record starts inside a line: after a carriage return or an escaped line break, or where
#: two writers collided or a paste lost its line breaks.
_RECORD = re.compile(
    r"\r|\\n(?![a-z]{2,20}\\)|(?=\[\d{10}\.\d{6}\] \[[^\] ]{1,80}:\d+ *:)"
    r"|(?<=[^\]] )(?=\[[\w.-]{1,80}:\d+ *:\d+:\d+\] Caught)"
    r"|(?<=[0-9a-f]{4}\]) (?= ?\d{1,3}  \S|\[[\w.-]{1,80}:\d+\] \[)|(?<=\) ====) (?= *0 )"
)
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_DATE = r"\d{4}[-/]\d\d[-/]\d\d[T _]|(?:[A-Z][a-z]{2} ){1,2}\d\d? "
_TIME = rf"(?:{_DATE})?{_CLOCK}(?: \d{{4}}(?=[\]<\[]))?"
_PREFIXES = (
    r"[>|`]",  # quoting
    r"(?P<labelled>\d{1,6}):(?= |$)",  # srun -l
    r"\[(?P<ranked>(?:rank|default)?\d{1,6})\](?::|(?= ))",  # mpiexec -l, torchrun
    r"\((?P<actor>[\w:. -]{0,60}pid=\d+)[^)]{0,60}\)",  # Ray, vLLM
    r"(?!\w+\.\.)(?P<service>[\w.-]{1,60}) \|(?= )",  # docker compose
    r"(?P<host>[a-z][a-z.-]{0,40}\d[\w.-]{0,40}):(?= |$)",  # pdsh, DeepSpeed
    r"(?:stdout|stderr) F",  # Kubernetes
    rf"\[{_TIME}\]:?|{_TIME}:?",
    r"\[ ?\d{1,10}\.\d{3,9}\]|\d{10}\.\d{3,9}",
)
_PREFIX = re.compile(f" ?(?:{'|'.join(_PREFIXES)})")
_TAG_TIME = r"[A-Z][a-z]{2}\s[A-Z][a-z]{2}\s{1,2}\d\d?\s\d\d:\d\d:\d\d\s\d{4}"
#: What Open MPI's --tag-output and --timestamp-output put before each piece of output.
_TAG = re.compile(
    rf"(?:\[{_TAG_TIME}\]|{_TAG_TIME})?"
    r"(?:\[(?P<rank>[^\[\] ]{0,80},\d{1,9})\](?:\[[^\[\] ]{1,80}\])?)?"
    r"<std(?P<stream>out|err|diag)>:"
)
_PROCESS = r"\s?\[[\w.-]{1,80}:\d+\]\s"
_NEW_RECORD = re.compile(rf"{_PROCESS}|\s?\[\d{{10}}\.\d{{6}}\]")
#: A frame's first piece, with nothing after it but the start of a notice from the launcher.
_FRAME_NUMBER = re.compile(rf"({_PROCESS}\[\s?\d{{1,4}}\])[\s-]*$")


def clean_lines(passage: bytes, file: str, first_number: int) -> Iterator[Line]:
    """Yield the cleaned lines of a passage of `file` that begins on line `first_number`."""
    text = _ESCAPE.sub("", passage.decode(errors="ignore"))
    # Only a line feed counts as a new line, so the numbers agree with `grep -n`.
    for number, tag, line in _remove_tags(
        enumerate(_INVISIBLE.sub("", text).split("\n"), first_number)
    ):
        rank = ""
        for record in _RECORD.split(line):
            label, record = _strip_prefixes(_SPACES.sub(" ", record))
            rank = tag or label or rank
            for start in range(0, max(len(record) - _OVERLAP, 1), _MAX_LENGTH - _OVERLAP):
                if piece := record[start : start + _MAX_LENGTH]:
                    yield Line(file, number, piece, rank)


def _strip_prefixes(text: str) -> tuple[str, str]:
    """Return the label of the rank that wrote the line, or "", and the text after the prefixes."""
    rank = ""
    position = 0
    while prefix := _PREFIX.match(text, position):
        if prefix.lastgroup and not rank:
            rank = prefix[prefix.lastgroup]
        position = prefix.end()
    return rank, text[position:].strip(" `")


class _Piece(NamedTuple):
    """What one rank wrote between two of Open MPI's output tags."""

    number: int
    rank: str
    text: str


def _remove_tags(lines: Iterable[tuple[int, str]]) -> Iterator[_Piece]:
    """Return the lines without Open MPI's tags, rejoining those that a tag cut in two.

    A rejoined line has the number of the line on which it ends.
    """
    pieces: list[_Piece | None] = []
    unfinished: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
    for number, line in lines:
        before, *tagged = _TAG.split(line) if "<std" in line else [line]
        pieces.append(_Piece(number, "", before))
        for index in range(0, len(tagged), 3):
            rank, stream, text = tagged[index] or "", tagged[index + 1], tagged[index + 2]
            waiting = unfinished[rank, stream]
            if waiting and (start := pieces[waiting[0]]) and _continues(start, text):
                pieces[waiting.popleft()] = None
                # Open MPI 5 puts a space after every tag.
                text = start.text + (text.removeprefix(" ") if start.text[:1] == " " else text)
            elif rank:
                waiting.clear()
            if frame := _FRAME_NUMBER.match(text):
                text = f"{frame[1]} "
            interrupted = index + 3 < len(tagged) and not text.endswith("\r")
            if frame or (interrupted and rank):
                waiting.append(len(pieces))
            pieces.append(_Piece(number, rank, text))
    return filter(None, pieces)


def _continues(start: _Piece, text: str) -> bool:
    # A tag with only a timestamp does not name the rank, so then only frames are rejoined.
    return not _NEW_RECORD.match(text) and bool(start.rank or "[0x" in text)
