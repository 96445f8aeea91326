"""Choosing which parts of a long log to parse, since parsing all of it would be too slow.

The start and the end are always parsed. In between, a line is parsed if it has a keyword and a new
shape, which is its text without the numbers. A crash is parsed together with its backtrace.
"""

import re
from collections import Counter
from collections.abc import Iterator

from ucxdiag.explain.decoding import BLOCK_SIZE

_NUMBERS = b"0123456789abcdefABCDEF"
_CRASH = re.compile(
    rb"(?i:signal|backtrace|segm|traceback)|SIG[A-Z]|\[0x|#\d+ +\S|\d 0x0000|unknown line"
)
#: Bytes parsed on each side of a chosen line, and of one that is part of a crash report.
_CONTEXT, _CRASH_CONTEXT = 200, 12_000
_MAX_LINE_LENGTH = 2000
_MAX_SHAPES, _MAX_SHAPE_LENGTH = 40_000, 500
#: Lines that have the same keywords but differ in other words are parsed only so many times.
_QUOTA = 12
#: The most that is parsed in the middle is a fixed number of bytes plus a share of the log.
_ALLOWANCE, _SHARE = 600_000, 1 / 5000
#: Varied text can use up the allowance, so the first few of each of these are parsed regardless.
_ALARMS, _ALARM_QUOTA = (b"Caught signal ", b" received signal", b" UCX  ERROR ", b"  Fatal: "), 3


def _line_start(text: bytes, position: int) -> int:
    earliest = max(position - _MAX_LINE_LENGTH, 0)
    return text.rfind(b"\n", earliest, position) + 1 or earliest


def _line_end(text: bytes, position: int) -> int:
    latest = min(position + _MAX_LINE_LENGTH, len(text))
    return text.find(b"\n", position - 1, latest) + 1 or latest


class Sampler:
    """Picks the lines of one log that have both a keyword and a new shape.

    For speed, it starts with whichever of the two tests last ruled out a whole block.
    """

    def __init__(self) -> None:
        self._shapes: set[bytes] = set()
        self._times_parsed: Counter[int] = Counter()
        self._exhausted: set[int] = set()
        self._keywords_first = False
        self._bytes_parsed = 0
        self._alarms = dict.fromkeys(_ALARMS, _ALARM_QUOTA)

    @property
    def may_have_missed_a_failure(self) -> bool:
        """Whether it has had to pass over lines that have a keyword and are unlike earlier ones."""
        return bool(self._exhausted) or self._bytes_parsed > _ALLOWANCE

    def select_passages(self, blocks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yield the number of the first line, and the text, of each passage to parse, in order."""
        before, block = b"", next(blocks, b"")
        ahead = [next(blocks, b""), next(blocks, b"")]
        offset = done = 0
        line = 1
        while block:
            # The last block may be tiny, so the last two count as the end.
            at_start_or_end = offset < BLOCK_SIZE // 2 or not ahead[1]
            spans = [(0, len(block))] if at_start_or_end else self._choose_spans(block, offset)
            if spans:
                window = before + block + ahead[0]
                origin = offset - len(before)
                for start, end in spans:
                    start = max(_line_start(window, max(len(before) + start, 0)), done - origin)
                    end = _line_end(window, min(len(before) + end, len(window)))
                    if start < end:
                        number = line - before.count(b"\n") + window.count(b"\n", 0, start)
                        yield number, window[start:end]
                        done = origin + end
            line += block.count(b"\n")
            offset += len(block)
            before, block, ahead = block, ahead[0], [ahead[1], next(blocks, b"")]

    def _choose_spans(self, block: bytes, offset: int) -> list[tuple[int, int]]:
        """Return the byte ranges to parse, sorted. They may overlap, and reach beyond the block."""
        allowance = _ALLOWANCE + offset * _SHARE
        spans = self._find_novel_spans(block, allowance)
        if self._bytes_parsed > allowance / 2:
            spans += self._find_alarm_spans(block)
        return sorted(spans)

    def _find_alarm_spans(self, block: bytes) -> Iterator[tuple[int, int]]:
        for alarm, quota in self._alarms.items():
            if quota and (start := block.find(alarm)) >= 0:
                self._alarms[alarm] -= 1
                yield start - _CONTEXT, start + _CRASH_CONTEXT

    def _find_novel_spans(self, block: bytes, allowance: float) -> list[tuple[int, int]]:
        if self._bytes_parsed > allowance:
            return []
        pieces = self._find_keyword_lines(block) if self._keywords_first else None
        if pieces == []:
            return []
        # A 0 that ends a line stays in its shape, because it tells success from failure.
        shapes = block.replace(b" 0\n", b" O\n").translate(None, _NUMBERS).split(b"\n")
        new = set(shapes) - self._shapes
        self._keywords_first = bool(new)
        if not new:
            return []
        if len(self._shapes) < _MAX_SHAPES:
            self._shapes.update(shape for shape in new if len(shape) < _MAX_SHAPE_LENGTH)
        pieces = pieces or self._find_keyword_lines(block)
        if not pieces and len(new) < len(shapes) / 100:
            self._keywords_first = False

        spans = []
        reach = 0
        for line, start, end, keywords in pieces:
            if (
                keywords in self._exhausted
                or shapes[line] not in new
                or self._bytes_parsed > allowance
            ):
                continue
            self._times_parsed[keywords] += 1
            # Half of the allowance is kept for lines unlike any before them.
            if self._times_parsed[keywords] >= _QUOTA or self._bytes_parsed > allowance / 2:
                self._exhausted.add(keywords)
            if len(shapes[line]) < _MAX_SHAPE_LENGTH:
                new.discard(shapes[line])
            context = _CRASH_CONTEXT if _CRASH.search(block, start, end) else _CONTEXT
            spans.append((start - context, end + context))
            self._bytes_parsed += max(end + context - max(start - context, reach), 0)
            reach = max(reach, end + context)
        return spans

    def _find_keyword_lines(self, block: bytes) -> list[list[int]]:
        # That module needs numpy, which a short log should not wait for.
        from ucxdiag.explain.keywords import find_keyword_lines

        return find_keyword_lines(block, self._exhausted)
