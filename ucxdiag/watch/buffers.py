"""Naming a buffer that a check has found fault with, for the JSON and for a finding's evidence."""

from collections import defaultdict
from collections.abc import Iterable

from ucxdiag.model.watch import NamedBuffer, Problem
from ucxdiag.text import format_count, format_ranks, format_size
from ucxdiag.watch.evidence import describe_locations
from ucxdiag.watch.frames import find_api_call, find_user_locations, format_stack
from ucxdiag.watch.recording import Event
from ucxdiag.watch.records import Record

_MAX_LINES = 12
#: What follows the kind of memory in a line of evidence, where that alone does not show the fault.
_PROBLEM_CLAUSES: dict[Problem, str] = {
    "taken-for-gpu": ", which UCX still takes for the GPU memory that was there before",
    "not-looked-up": ", on which UCX used the CPU without asking what it is",
    "read-only": ", to receive into",
    "overrun": ", but the memory ends sooner",
    "wrong-type": ", but named another memory type for it",
    "mixed-types": ", in a list whose first piece is another type of memory",
}


def name_buffer(event: Event, problem: Problem) -> NamedBuffer:
    """Return the buffer of a record, with the lines on which the program allocated and used it."""
    process, record = event
    allocated_at = find_user_locations(record.allocated_at) or [
        frame.location for frame in record.allocated_at
    ]
    return NamedBuffer(
        rank=process.rank,
        host=process.host,
        address=hex(record.address),
        size=record.size,
        actual=record.fault_memory_type if record.type == "crash" else record.memory_type,
        problem=problem,
        kind=_describe_memory(record, problem),
        call=find_api_call(record.frames) or record.call,
        used_at=find_user_locations(record.frames),
        allocated_at=allocated_at[:1],
        allocator=record.allocator,
        stack=format_stack(record.frames),
    )


def _describe_memory(record: Record, problem: Problem) -> str:
    if problem == "unmapped":
        if record.in_drivers_range or record.memory_type != "host":
            return "GPU memory that has been freed, or was never allocated"
        if not record.address:
            return "memory at a null pointer"
        return "memory that was freed, or never allocated"
    if problem == "freed-in-flight":
        return "GPU memory that was freed after an earlier call had posted it"
    if problem == "read-only":
        return "read-only memory"
    if record.memory_type == "host":
        return "host memory"
    if record.memory_type == "cuda-managed":
        return "managed memory"
    if problem == "overrun":
        room = record.base + record.allocated - record.address
        return f"a GPU allocation that has {format_size(room)} from there"
    if record.start_is_cached:
        return "GPU memory beyond what UCX noted of its allocation, as in a pitched array"
    return "stream-ordered GPU memory" if record.pooled else "GPU memory"


def drop_repeats(buffers: Iterable[NamedBuffer]) -> list[NamedBuffer]:
    """Return each buffer once. A loop that allocates and frees gets the same address again."""
    distinct: dict[object, NamedBuffer] = {}
    for buffer in buffers:
        distinct.setdefault((buffer.rank, buffer.address, buffer.problem, *buffer.used_at), buffer)
    return list(distinct.values())


def describe_buffers(buffers: list[NamedBuffer]) -> list[str]:
    """Return a line of evidence for each place in the program, however many ranks pass there."""
    groups: dict[object, list[NamedBuffer]] = defaultdict(list)
    for buffer in buffers:
        key = (buffer.problem, buffer.kind, buffer.call, *buffer.used_at, *buffer.allocated_at)
        groups[key].append(buffer)
    lines = [_describe_group(group) for group in groups.values()]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"And {format_count(len(lines) - _MAX_LINES, 'more place')}."]
    return lines


def _describe_group(buffers: list[NamedBuffer]) -> str:
    first, ranks = buffers[0], {buffer.rank for buffer in buffers}
    who, place = format_ranks(ranks).capitalize(), describe_locations(first.used_at)
    if first.problem == "freed-in-flight":
        text = f"{who}: in {first.call}, {place}, UCX needed "
    else:
        text = f"{who} gave {first.call}, {place}, "
    text += f"{format_size(first.size)} of {first.kind}"
    # For an overrun on the GPU, the kind already says how much room there is.
    if first.problem != "overrun" or first.actual == "host":
        text += _PROBLEM_CLAUSES.get(first.problem, "")
    further = len(buffers) - len(ranks)
    others = f", and {further:,} more from there" if further else ""
    text += f" ({first.address}{others})."
    if first.allocator:
        text += f" It came from {first.allocator} {describe_locations(first.allocated_at)}."
    return text
