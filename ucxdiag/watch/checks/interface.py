"""What a check is given, and what it yields."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ucxdiag.model.finding import Finding
from ucxdiag.model.watch import NamedBuffer, Race
from ucxdiag.watch.recording import Recording


class CheckedRun(NamedTuple):
    """The run that a check looks at."""

    recording: Recording
    failed: bool
    #: Whether an earlier check found something that would account for a failure.
    explained: bool


class Fault(NamedTuple):
    """Something that a check found, with the buffers and races that it concerns."""

    finding: Finding
    buffers: Sequence[NamedBuffer] = ()
    races: Sequence[Race] = ()


Check: TypeAlias = Callable[[CheckedRun], Iterator[Fault]]
