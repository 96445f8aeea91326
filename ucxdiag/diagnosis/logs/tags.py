"""Rejoining lines that Open MPI's launcher cut up.

With `--tag-output` or `--timestamp-output` it labels each piece that it reads from a rank, not each
line. A frame is written in two pieces, so a label, or another rank's text, can land inside it.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_TIME = r"[A-Z][a-z]{2}\s[A-Z][a-z]{2}\s{1,2}\d\d?\s\d\d:\d\d:\d\d\s\d{4}"
_TAG = re.compile(
    rf"(?:\[{_TIME}\]|{_TIME})?"
    r"(?:\[(?P<rank>[^\[\] ]{0,80},\d{1,9})\](?:\[[^\[\] ]{1,80}\])?)?"
    r"<std(?P<stream>out|err|diag)>:"
)
_PROCESS = r"\s?\[[\w.-]{1,80}:\d+\]\s"
_NEW_RECORD = re.compile(rf"{_PROCESS}|\s?\[\d{{10}}\.\d{{6}}\]")
#: A frame's first piece, with nothing after it but the start of a notice from the launcher.
_FRAME_NUMBER = re.compile(rf"({_PROCESS}\[\s?\d{{1,4}}\])[\s-]*$")


class Piece(NamedTuple):
    number: int
    rank: str
    text: str


def untagged(lines: Iterable[tuple[int, str]]) -> Iterator[Piece]:
    """Each line without its tags, under the number of the line on which it ends."""
    pieces: list[Piece | None] = []
    unfinished: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
    for number, line in lines:
        before, *tagged = _TAG.split(line) if "<std" in line else [line]
        pieces.append(Piece(number, "", before))
        for n in range(0, len(tagged), 3):
            rank, stream, text = tagged[n] or "", tagged[n + 1], tagged[n + 2]
            waiting = unfinished[rank, stream]
            if waiting and (start := pieces[waiting[0]]) and _continues(start, text):
                pieces[waiting.popleft()] = None
                # Open MPI 5 puts a space after every tag.
                text = start.text + (text.removeprefix(" ") if start.text[:1] == " " else text)
            elif rank:
                waiting.clear()
            if frame := _FRAME_NUMBER.match(text):
                text = f"{frame[1]} "
            cut = n + 3 < len(tagged) and not text.endswith("\r")
            if frame or (cut and rank):
                waiting.append(len(pieces))
            pieces.append(Piece(number, rank, text))
    return filter(None, pieces)


def _continues(start: Piece, text: str) -> bool:
    # A timestamp alone does not say whose piece it is, so only frames are rejoined, in turn.
    return not _NEW_RECORD.match(text) and bool(start.rank or "[0x" in text)
