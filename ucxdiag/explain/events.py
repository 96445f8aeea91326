"""What a log is reduced to: messages, settings, signals and stack traces."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from ucxdiag.model.frames import Owner
from ucxdiag.model.releases import Release

#: Why the kernel sent a signal. A device pointer is mapped but "forbidden" to the CPU.
#: "protection" is a pointer that cannot be an address; "unbacked" is a mapped file with no space.
Reason: TypeAlias = Literal["forbidden", "unmapped", "protection", "unbacked", "unknown"]


class Line(NamedTuple):
    """One cleaned line of a log, and where it stands."""

    file: str
    number: int
    text: str
    #: The launcher's label for the process that wrote it, or "".
    rank: str = ""


class Message(NamedTuple):
    """A line of a kind that messages.toml or `complaints` names."""

    line: Line
    #: The line's position among the lines of all files, so that "earlier" has a meaning.
    order: int
    #: The part of the line that matched, in lower case.
    matched: str = ""
    #: Whether it is an error that the program printed as a mere warning.
    is_only_warning: bool = False


@dataclass
class Signal:
    """A fatal signal, with the lines that report it."""

    name: str
    lines: list[Line]
    reason: Reason = "unknown"
    address: int | None = None
    caught_by_ucx: bool = False


class Frame(NamedTuple):
    """One frame of a stack trace."""

    line: Line
    #: Which tool printed it. Frames of different styles never belong to one trace.
    style: str
    depth: int | None
    function: str
    #: The library or source file.
    place: str
    owner: Owner


@dataclass
class Trace:
    """A fatal signal, a stack trace, or both, from one process."""

    order: int
    process: str
    signal: Signal | None = None
    frames: list[Frame] = field(default_factory=list)


@dataclass
class Log:
    """The events of one job, from all its files. Its size is bounded whatever the input."""

    #: The first few messages of each kind.
    messages: dict[str, list[Message]] = field(default_factory=dict)
    #: The last message of each kind.
    latest: dict[str, Message] = field(default_factory=dict)
    #: The last value that the log shows for each variable.
    settings: dict[str, tuple[str, Line]] = field(default_factory=dict)
    #: For each piece of software, the first few releases that the log shows.
    versions: dict[str, set[Release]] = field(default_factory=dict)
    traces: list[Trace] = field(default_factory=list)
    #: The `order` of each file's last line.
    ends: dict[str, int] = field(default_factory=dict)
    #: How the program ended, if the caller knows: negative for a signal.
    status: int | None = None
    timed_out: bool = False

    def first(self, *kinds: str) -> Message | None:
        """Return the earliest message of any of these kinds."""
        found = [self.messages[kind][0] for kind in kinds if kind in self.messages]
        return min(found, key=lambda message: message.order, default=None)

    def has(self, *kinds: str) -> bool:
        """Whether the log has a message of any of these kinds."""
        return any(kind in self.messages for kind in kinds)

    def find_releases(self, software: str) -> list[Release]:
        """Return the software's releases, leaving out one such as 1.18 if 1.18.1 is there too."""
        shown = self.versions.get(software, set())
        return sorted(shown - {release[:2] for release in shown if len(release) > 2})

    def lines(self, *kinds: str) -> list[Line]:
        """Return the first line of each of these kinds that occurs."""
        return [self.messages[kind][0].line for kind in kinds if kind in self.messages]
