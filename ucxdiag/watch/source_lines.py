"""A watched program's stack frames: whose code each is in, and its source line."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec import Struct

from ucxdiag.explain.events import Owner
from ucxdiag.explain.frames import owner_of
from ucxdiag.process.children import Child, first_of

_NATIVE = re.compile(r"([0-9a-f]+) (\S+) (.+)")
_PYTHON = re.compile(r'\s*File "(.+)", line (\d+) in (.+)')
_SOURCE_LINE = re.compile(r"(.+):([1-9]\d*)( \(discriminator \d+\))?")
#: Packages, and the layers between a program and UCX.
_INSTALLED = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python3[.\dt]*/|^<frozen "
    r"|/lib(ffi|nixl|plugin_UCX|ucxx)[._-]|/(nixl(_cu\d+)?|ucxx|mpi4py)/(_\w+|MPI)\."
)
#: Wrappers that are compiled into the program.
_CUDA_HEADER = re.compile(r"/cuda_runtime(_api)?\.h\b")
_OURS = re.compile(r"/lib(watch|guard)\.abi3\.so$")
_MOST_SHOWN = 3
_SECONDS_FOR_LINES = 60


class Frame(Struct, kw_only=True):
    function: str = ""
    #: Empty for a frame of Python's.
    library: str = ""
    offset: int = 0
    file: str = ""
    line: int = 0

    @property
    def owner(self) -> Owner:
        """By library alone: a program may well have a function called mpi_exchange."""
        if _OURS.search(self.library):
            return "ucx" if self.function.startswith("ucp_") else "system"
        if self.function == "_start":
            return "system"
        return owner_of("", self.library) if self.library else "application"

    @property
    def is_users(self) -> bool:
        theirs = _INSTALLED.search(self.library or self.file) or _CUDA_HEADER.search(self.file)
        return self.owner == "application" and not theirs

    @property
    def short(self) -> str:
        if self.line:
            return f"{os.path.basename(self.file)}:{self.line}"
        return f"{self.function} ({os.path.basename(self.library)}+{self.offset:#x})".lstrip()

    def __str__(self) -> str:
        place = self.short if self.line else os.path.basename(self.library)
        return f"{self.function or hex(self.offset)} ({place})"


def native_frame(text: str) -> Frame | None:
    if not (match := _NATIVE.fullmatch(text)):
        return None
    return Frame(offset=int(match[1], 16), function=match[2].strip("-"), library=match[3])


def python_frame(text: str) -> Frame | None:
    if not (match := _PYTHON.fullmatch(text)):
        return None
    file = re.sub(
        r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})",
        lambda escape: chr(int(escape[1][1:], 16)),
        match[1],
    )
    return Frame(file=file.encode(errors="replace").decode(), line=int(match[2]), function=match[3])


def users_places(frames: Sequence[Frame]) -> list[str]:
    """The innermost frames of the user's own code or, failing that, of their packages."""
    own = [one for one in frames if one.is_users]
    own = own or [one for one in frames if one.owner == "application" and one.line]
    return [one.short for one in own[:_MOST_SHOWN]]


def whole_stack(frames: Sequence[Frame]) -> list[str]:
    """Innermost first. Python's frames stand for its interpreter's."""
    has_python = any(not one.library for one in frames)
    kept = [one for one in frames if not _OURS.search(one.library)]
    if has_python:
        kept = [one for one in kept if one.owner not in ("python", "system")]
    return list(map(str, kept))


def entry_point(frames: Sequence[Frame]) -> str | None:
    """The function of MPI or UCX that the program called."""
    named = [one.function for one in frames if one.owner in ("mpi", "ucx")]
    public = [name for name in named if re.match("P?MPI_[A-Z][a-z]|ucp_", name)]
    return re.sub("^PMPI", "MPI", public[-1]) if public else None


def innermost_owner(frames: Sequence[Frame]) -> Owner:
    """libc only copies, or aborts, for somebody else."""
    return next((one.owner for one in frames if one.owner != "system"), "unknown")


class SourceLines:
    """Fills in frames with addr2line. Where that is not installed, they keep their offsets."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], tuple[str, str]] = {}

    async def add_to(self, frames: Iterable[Frame]) -> None:
        wanted = [one for one in frames if one.library and one.is_users]
        new: dict[str, set[int]] = defaultdict(set)
        for frame in wanted:
            if (frame.library, frame.offset) not in self._known:
                new[frame.library].add(frame.offset)
        for library, offsets in new.items():
            found = await _addr2line(library, sorted(offsets))
            for offset in offsets:
                places = found.get(offset) or [("??", "")]
                own = (one for one in places if not _CUDA_HEADER.search(one[1]))
                self._known[library, offset] = next(own, places[0])
        for frame in wanted:
            function, place = self._known[frame.library, frame.offset]
            frame.function = frame.function if function == "??" else function
            if match := _SOURCE_LINE.fullmatch(place):
                frame.file, frame.line = match[1], int(match[2])


async def _addr2line(library: str, offsets: list[int]) -> dict[int, list[tuple[str, str]]]:
    """For each offset a function and a place, and then those that it is inlined into."""
    output = bytearray()
    with suppress(OSError):
        words = ["addr2line", "-a", "-i", "-f", "-C", "-e", library, *map(hex, offsets)]
        child = Child(words, os.environ, on_output=output.extend, attached=True)
        try:
            await first_of(child.output.ended, seconds=_SECONDS_FOR_LINES)
        finally:
            child.kill()
    text = re.sub("(?m)^addr2line: .*\n", "", output.decode(errors="replace"))
    answers = (one.splitlines() for one in re.split("(?m)^0x(?=[0-9a-f]+$)", text)[1:])
    return {
        int(offset, 16): list(zip(lines[::2], lines[1::2], strict=False))
        for offset, *lines in answers
    }
