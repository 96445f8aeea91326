"""What the catalogue knows about one kind of finding."""

from msgspec import Struct

from ucxdiag.model.finding import Severity


class Entry(Struct, frozen=True):
    id: str
    #: A headline without a full stop.
    title: str
    severity: Severity
    #: Who is at fault: UCX, MPI, CUDA, application, configuration or system. Empty if unknown.
    layer: str
    #: Why it happens, in a sentence or two.
    cause: str
    #: What to do. Commands and settings go in backticks, which keeps them on one line.
    next_step: str

    @property
    def summary(self) -> str:
        return f"{self.title}. {self.cause}"
