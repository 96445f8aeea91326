"""Finding the source file and line of native frames, with addr2line."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.model.frames import is_system_header
from ucxdiag.process.children import Child, wait_for_any
from ucxdiag.watch.frames import Frame

_FILE_AND_LINE = re.compile(r"(.+):([1-9]\d*)( \(discriminator \d+\))?")
_UNKNOWN_FUNCTION = "??"
_ADDR2LINE_SECONDS = 60


class _Symbol(NamedTuple):
    """The two lines that addr2line prints for a function."""

    function: str = _UNKNOWN_FUNCTION
    file_and_line: str = ""


class SourceLines:
    """Looks up frames, and remembers the answers for later runs of the same program."""

    def __init__(self) -> None:
        self._symbols: dict[tuple[str, int], list[_Symbol]] = {}

    async def add_to(self, frames: Iterable[Frame]) -> None:
        """Fill in the user's own frames. Without addr2line, they keep only their offsets."""
        own_frames = [frame for frame in frames if frame.library and frame.is_users_code]
        await self._look_up(own_frames)
        for frame in own_frames:
            frame.inlined = [
                _describe(frame, symbol) for symbol in self._symbols[frame.library, frame.offset]
            ]
            # Where code from an installed header was inlined, its caller is the user's line.
            callers = (one for one in frame.inlined if not is_system_header(one.file))
            shown = next(callers, frame.inlined[0])
            frame.function, frame.file, frame.line = shown.function, shown.file, shown.line

    async def _look_up(self, frames: list[Frame]) -> None:
        new_offsets: dict[str, set[int]] = defaultdict(set)
        for frame in frames:
            if (frame.library, frame.offset) not in self._symbols:
                new_offsets[frame.library].add(frame.offset)
        for library, offsets in new_offsets.items():
            answers = await _run_addr2line(library, sorted(offsets))
            for offset in offsets:
                self._symbols[library, offset] = answers.get(offset) or [_Symbol()]


def _describe(frame: Frame, symbol: _Symbol) -> Frame:
    is_named = symbol.function != _UNKNOWN_FUNCTION
    described = replace(frame, function=symbol.function if is_named else frame.function)
    if match := _FILE_AND_LINE.fullmatch(symbol.file_and_line):
        described.file, described.line = match[1], int(match[2])
    return described


async def _run_addr2line(library: str, offsets: list[int]) -> dict[int, list[_Symbol]]:
    """Return the function at each offset, followed by the functions that it is inlined into."""
    output = bytearray()
    with suppress(OSError):
        command = ["addr2line", "-a", "-i", "-f", "-C", "-e", library, *map(hex, offsets)]
        child = Child(command, os.environ, on_output=output.extend, attached=True)
        try:
            await wait_for_any(child.output.ended, seconds=_ADDR2LINE_SECONDS)
        finally:
            child.kill()
    text = re.sub("(?m)^addr2line: .*\n", "", output.decode(errors="replace"))
    answers = {}
    # Each answer begins with its offset, on a line of its own.
    for answer in re.split("(?m)^0x(?=[0-9a-f]+$)", text)[1:]:
        offset, *lines = answer.splitlines()
        answers[int(offset, 16)] = list(map(_Symbol, lines[::2], lines[1::2]))
    return answers
