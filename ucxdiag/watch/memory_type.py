"""Which of the buffers that libwatch noted to name, and the words for each."""

from collections.abc import Iterable, Iterator

from ucxdiag.model.watch import NamedBuffer, Problem
from ucxdiag.text import counted, rank_words, size_words
from ucxdiag.watch.recording import Recording, Seen
from ucxdiag.watch.records import MEMORY_TYPES, READS, WRITES, Record
from ucxdiag.watch.source_lines import entry_point, innermost_owner, users_places, whole_stack

_MOST_LINES = 12
_WHAT_IS_WRONG: dict[Problem, str] = {
    "taken-for-gpu": ", which UCX still takes for the GPU memory that was there before",
    "not-looked-up": ", on which UCX used the CPU without asking what it is",
    "read-only": ", to receive into",
    "overrun": ", but the memory ends sooner",
}


def misdetected(recording: Recording) -> list[NamedBuffer]:
    missed = [_named(one, "taken-for-host") for one in recording.of("missed")]
    return _distinct([*missed, *(_named(one, "taken-for-gpu") for one in recording.of("stale"))])


def given_to_blind_ucx(recording: Recording) -> list[NamedBuffer]:
    """Managed memory survives that, since the CPU can reach it."""
    return [
        _named(seen, "taken-for-host")
        for seen in recording.of("first-on-gpu")
        if (starts := seen.process.of("ucx"))
        and all(ucx.is_blind for ucx in starts)
        and MEMORY_TYPES[seen.record.memory] == "cuda"
    ]


def not_looked_up(recording: Recording) -> list[NamedBuffer]:
    return [_named(one, "not-looked-up") for one in _crashes_in_buffers(recording, on_gpu=True)]


def bad_buffers(recording: Recording, *, failed: bool) -> list[NamedBuffer]:
    """Only what is surely a fault. A receive may offer more room than it has and never need it,
    and memory that the CPU cannot reach may be another maker's GPU's, or be mapped on demand."""
    named = []
    for seen in recording.of("unmapped", "read-only", "overrun"):
        record, crashes = seen.record, seen.process.of("crash")
        sure = any(record.holds(crash.fault) for crash in crashes)
        sure |= record.use == READS and (failed or bool(record.memory))
        sure |= record.use == WRITES and failed and record.type != "overrun"
        sure |= record.use == WRITES and failed and bool(record.memory and _ucx_aborted(recording))
        if sure:
            named.append(_named(seen, record.type))  # type: ignore[arg-type]
    return _distinct(named) or [
        # It was there when UCX first saw it, or the hole is in its middle.
        _named(seen, "read-only" if seen.record.fault_readable else "unmapped")
        for seen in _crashes_in_buffers(recording, on_gpu=False)
    ]


def _ucx_aborted(recording: Recording) -> bool:
    return any(innermost_owner(crash.frames) == "ucx" for _, crash in recording.of("crash"))


def _crashes_in_buffers(recording: Recording, *, on_gpu: bool) -> Iterator[Seen]:
    for seen in recording.of("crash"):
        crash = seen.record
        in_ucx = crash.holds(crash.fault) and innermost_owner(crash.frames) == "ucx"
        if in_ucx and bool(crash.fault_memory) == on_gpu:
            yield seen


def _named(seen: Seen, problem: Problem) -> NamedBuffer:
    process, record = seen
    callers = record.allocated_at
    return NamedBuffer(
        rank=process.rank,
        host=process.host,
        address=hex(record.address),
        size=record.size,
        actual=MEMORY_TYPES[record.fault_memory if record.type == "crash" else record.memory],
        problem=problem,
        kind=_kind(record, problem),
        call=entry_point(record.frames) or record.call,
        used_at=users_places(record.frames),
        allocated_at=(users_places(callers) or [frame.short for frame in callers])[:1],
        allocator=record.allocator,
        stack=whole_stack(record.frames),
    )


def _kind(record: Record, problem: Problem) -> str:
    if problem == "unmapped":
        if record.in_drivers_range or record.memory:
            return "GPU memory that has been freed, or was never allocated"
        return (
            "memory that was freed, or never allocated"
            if record.address
            else "memory at a null pointer"
        )
    if problem == "read-only":
        return "read-only memory"
    if not record.memory:
        return "host memory"
    if MEMORY_TYPES[record.memory] == "cuda-managed":
        return "managed memory"
    if problem == "overrun":
        room = record.base + record.allocated - record.address
        return f"a GPU allocation that has {size_words(room)} from there"
    if record.start_is_cached:
        return "GPU memory beyond what UCX noted of its allocation, as in a pitched array"
    return "stream-ordered GPU memory" if record.pooled else "GPU memory"


def _distinct(buffers: Iterable[NamedBuffer]) -> list[NamedBuffer]:
    """A loop that allocates and frees gets the same address again."""
    keyed: dict[object, NamedBuffer] = {}
    for one in buffers:
        keyed.setdefault((one.rank, one.address, one.problem, *one.used_at), one)
    return list(keyed.values())


def where(places: list[str]) -> str:
    return f"at {', from '.join(places)}" if places else "at an unknown place"


def buffer_lines(buffers: list[NamedBuffer]) -> list[str]:
    """A line for each place in the program, however many ranks pass there."""
    groups: dict[object, list[NamedBuffer]] = {}
    for one in buffers:
        key = (one.problem, one.kind, one.call, *one.used_at, *one.allocated_at)
        groups.setdefault(key, []).append(one)
    lines = list(map(_line, groups.values()))
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"And {counted(more, 'more place')}."] * (more > 0)


def _line(alike: list[NamedBuffer]) -> str:
    first = alike[0]
    others = len(alike) - len({one.rank for one in alike})
    text = (
        f"{rank_words(one.rank for one in alike).capitalize()} gave {first.call}, "
        f"{where(first.used_at)}, {size_words(first.size)} of {first.kind}"
    )
    if first.problem != "overrun" or first.actual == "host":
        text += _WHAT_IS_WRONG.get(first.problem, "")
    text += f" ({first.address}{f', and {others:,} more from there' if others else ''})."
    if first.allocator:
        text += f" It came from {first.allocator} {where(first.allocated_at)}."
    return text
