"""All that a supervisor saw of one worker."""

from msgspec import Struct

from ucxdiag.model.work import (
    Allocation,
    Connected,
    Deferred,
    Event,
    Frame,
    Outcome,
    Signal,
    Stage,
)


class Record(Struct, kw_only=True):
    rank: int
    stage: Stage
    connected: Connected | None = None
    allocations: list[Allocation] = []
    outcomes: list[Outcome] = []
    deferred: list[str] = []
    signal: Signal | None = None
    frames: list[str] = []
    #: As subprocess has it: negative for a signal. None where it never started or never ended.
    exit_code: int | None = None
    timed_out: bool = False
    #: Whether the supervisor ended it because of its peer.
    stopped: bool = False
    #: Why the worker could not be started.
    problem: str | None = None
    log: str = ""

    @property
    def clean(self) -> bool:
        return self.exit_code == 0 and self.stage.name == "teardown"

    @property
    def faulted_in_device_buffer(self) -> bool | None:
        if self.signal is None or self.signal.address is None:
            return None
        # A vectorised copy may begin at the aligned address just before the buffer.
        return any(
            one.actual != "host"
            and one.address & ~63 <= self.signal.address < one.address + one.size
            for one in self.allocations
        )

    def note(self, event: Event) -> None:
        match event:
            case Stage():
                self.stage = event
            case Connected():
                self.connected = event
            case Allocation():
                self.allocations = [one for one in self.allocations if one.address != event.address]
                self.allocations.append(event)
            case Outcome():
                self.outcomes.append(event)
            case Deferred():
                self.deferred.append(event.cell)
            case Signal():
                self.signal = self.signal or event
            case Frame():
                self.frames.append(event.text)
