"""The findings about races between GPU work and transfers, and about unchecked transfers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.watch import Race
from ucxdiag.text import format_count, format_ranks, format_size, shorten
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.evidence import describe_by_rank, describe_locations
from ucxdiag.watch.frames import find_api_call, find_user_locations
from ucxdiag.watch.launches import shorten_kernel_name
from ucxdiag.watch.races import find_races
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import GapReason, Record

#: The id of the finding for transfers that could not be checked for races.
NOT_CHECKED = "races-not-checked"
_MAX_RACES = 6

_EVIDENCE = {
    "changed-bytes": "Proved: its bytes were seen to change.",
    "finished-call": "Proved: that call had returned before the request completed.",
    "ordering": "This follows from the order of the calls alone.",
}
#: What the GPU work did to the buffer. The first verb is for work that was queued while the buffer
#: was in flight, and the second for work that was queued before the transfer began.
_VERBS = {
    "writes": ("wrote to", "had not finished writing"),
    "reads": ("read", "had not finished reading"),
    "is-given": ("was given", "had been given, and was not known to have finished with"),
    "frees": ("freed", ""),
}
_WHY_NOT_CHECKED: dict[GapReason, str] = {
    "calls-unseen": "the program's calls to the CUDA driver could not be followed",
    "mpi-unseen": "the library that called UCX is not a shared Open MPI or MPICH, so its requests "
    "could not be followed",
    "old-driver": "the CUDA driver cannot list a kernel's parameters, which needs CUDA 12.4",
    "still-running": "{work} was still running when ucxdiag stopped waiting for it",
    "finished-unseen": "the program had not waited for {work}, which was given the buffer, but it "
    "could not be seen whether that writes to it",
    "maybe-signalled": "{work} wrote the buffer, and the program did not wait for it with CUDA, "
    "but may have with a flag",
    "too-many-requests": "it had more than 4,096 buffers in flight",
    "capturing": "a graph was being captured, so it could not be seen whether {work} writes to the "
    "buffer",
    "datatype": "the bytes that its datatype covers could not be worked out",
}


def report_freed_in_flight(recording: Recording) -> Fault | None:
    """Return the buffers that the program was seen to free in flight, if there are any."""
    races = [race for race in find_races(recording) if race.kind == "freed-in-flight"]
    summary = "The program freed a buffer before its request had completed."
    return Fault(_make_finding("buffer-in-use", summary, races), races=races) if races else None


def check_races(run: CheckedRun) -> Iterator[Fault]:
    """Report GPU work that was not ordered with a transfer of the same memory."""
    races = find_races(run.recording)
    early = [race for race in races if race.kind in ("sent-early", "received-early")]
    if early:
        summary = (
            "A transfer began before the GPU had finished with its buffer. MPI and UCX do not wait "
            "for CUDA streams."
        )
        yield Fault(_make_finding("missing-stream-sync", summary, early), races=early)
    if in_flight := [race for race in races if race.kind == "used-in-flight"]:
        summary = "The GPU used a buffer that belonged to MPI or UCX until its request completed."
        yield Fault(_make_finding("buffer-in-use", summary, in_flight), races=in_flight)


def report_unchecked_transfers(recording: Recording) -> Finding | None:
    """Return a finding for the lines at which no transfer could be checked, if there are any."""
    observations = []
    for process in recording.processes:
        checked = {record.key for record in process.find("checked-later")}
        observations += [
            (process.rank, _describe_unchecked_transfer(record))
            for record in process.find("unchecked")
            if record.key not in checked
        ]
    return finding(NOT_CHECKED, evidence=describe_by_rank(observations)) if observations else None


def _describe_unchecked_transfer(record: Record) -> str:
    work = _name_work(record.work_type, shorten_kernel_name(record.work))
    reason = _WHY_NOT_CHECKED[record.gap_reason].format(work=work)
    if not (call := find_api_call(record.frames) or record.call):
        return reason
    return (
        f"{call} {describe_locations(find_user_locations(record.frames))} was not checked: {reason}"
    )


def _make_finding(finding_id: str, summary: str, races: Sequence[Race]) -> Finding:
    groups: dict[object, list[Race]] = defaultdict(list)
    for race in races:
        key = (race.kind, race.call, race.work, race.proved, *race.used_at[:1], *race.work_at[:1])
        groups[key].append(race)
    shown = list(groups.values())[:_MAX_RACES]
    evidence = [line for group in shown for line in _describe_race(group)]
    if len(groups) > len(shown):
        evidence.append(f"The JSON has {format_count(len(groups) - len(shown), 'more race')}.")
    is_proved = any(race.proved for race in races)
    return finding(
        finding_id,
        summary=f"{summary} The result depends on timing, so a run that passes proves nothing.",
        evidence=evidence,
        next_step=" ".join(dict.fromkeys(_advise(group[0]) for group in shown)),
        severity="critical" if is_proved else "warning",
        confidence="high" if is_proved else "medium",
    )


def _name_work(work_type: str, name: str) -> str:
    if work_type == "kernel":
        return f"kernel `{shorten(name, 60)}`" if name else "a kernel"
    if name.startswith("cuMemcpyBatch"):
        return "a batch of copies"
    return {"copy": "a copy", "fill": "a memset", "graph": "a graph"}.get(work_type, "the program")


def _describe_race(group: Sequence[Race]) -> list[str]:
    """Describe the same race on several ranks: a line for the transfer, and one for the work."""
    race = group[0]
    work, size = _name_work(race.work_type, race.work), format_size(race.size)
    in_flight_verb, queued_verb = _VERBS[race.access]
    if race.queued_first:
        text = f"{race.call} was given {size} that {work} {queued_verb}"
    else:
        text = f"{race.call} still had its buffer of {size} when {work} {in_flight_verb} it"
    ranks = format_ranks(one.rank for one in group)
    count = sum(one.times for one in group)
    times = "once" if count == 1 else f"{count:,} times"
    place = _format_place(race.used_at)
    lines = [f"{place}: {text} ({ranks}, seen {times}). {_EVIDENCE[race.evidence]}"]
    if race.access == "frees":
        lines.append(f"{_format_place(race.work_at)}: it was freed here.")
    elif race.work_at:
        stream = f"stream {race.stream}" if race.stream else "the default stream"
        lines.append(f"{_format_place(race.work_at)}: {work} was queued here, on {stream}.")
    return lines


def _format_place(locations: Sequence[str]) -> str:
    return ", from ".join(locations[:2]) or "An unknown line"


def _advise(race: Race) -> str:
    transfer = f"the {race.call} at {race.used_at[0]}" if race.used_at else race.call
    if race.queued_first:
        queued = f"the stream of {race.work_at[0]}" if race.work_at else "the work's stream"
        is_python = any(".py:" in place for place in race.used_at)
        wait = "synchronize()" if is_python else "cudaStreamSynchronize"
        return f"Call {wait} on {queued} before {transfer}."
    use = race.work_at[0] if race.work_at else "the buffer is used again"
    return f"Wait for the request of {transfer} before {use}."
