"""The races in a recording: one for each rank, kind and pair of lines."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from ucxdiag.model.watch import Race, RaceKind
from ucxdiag.watch.frames import find_api_call, find_user_locations
from ucxdiag.watch.launches import find_launch_locations, shorten_kernel_name
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import Process, Record, Use


def find_races(recording: Recording) -> list[Race]:
    """Return the races of a run, with the proved ones first."""
    races: list[Race] = []
    for process in recording.processes:
        distinct: list[Race] = []
        # A duplicate is merged into the first race that matches it, so the best must come first.
        for race in sorted(_read_races(process), key=_make_sort_key):
            if same := next((other for other in distinct if _is_duplicate_of(race, other)), None):
                # One occurrence may be recorded twice: from the order of calls, and with proof.
                is_other_occurrence = race.evidence == same.evidence
                same.times = (
                    same.times + race.times if is_other_occurrence else max(same.times, race.times)
                )
            else:
                distinct.append(race)
        races += distinct
    return sorted(races, key=lambda race: not race.proved)


def _read_races(process: Process) -> Iterator[Race]:
    times = Counter(record.key for record in process.find("race", "race-again"))
    for record in {record.key: record for record in process.find("race")}.values():
        yield replace(_read_race(process, record), times=times[record.key])


def _read_race(process: Process, record: Record) -> Race:
    work = shorten_kernel_name(record.work)
    return Race(
        rank=process.rank,
        host=process.host,
        kind=_find_kind(record),
        proved=record.evidence != "ordering",
        evidence=record.evidence,
        call=find_api_call(record.frames) or record.call,
        size=record.size,
        used_at=find_user_locations(record.frames),
        work_type=record.work_type,
        work=work,
        work_at=find_launch_locations(record.work_frames, work),
        access=record.access,
        queued_first=record.queued_first,
        stream=record.stream,
    )


def _find_kind(record: Record) -> RaceKind:
    if record.access == "frees":
        return "freed-in-flight"
    if record.access == "writes" and record.queued_first:
        return "sent-early" if record.use == Use.READS else "received-early"
    return "used-in-flight"


def _make_sort_key(race: Race) -> tuple[bool, bool]:
    """Return a key that puts races with both their lines first, and then the proved ones."""
    return not (race.used_at and race.work_at), not race.proved


def _is_duplicate_of(race: Race, other: Race) -> bool:
    """Whether a race adds nothing to another. A line that was not recorded matches any line."""
    is_alike = (race.call, race.work, race.queued_first) == (
        other.call,
        other.work,
        other.queued_first,
    )
    return (
        is_alike
        and (race.kind == other.kind or race.access == "is-given")
        and (other.proved or not race.proved)
        and race.used_at[:1] in ([], other.used_at[:1])
        and race.work_at[:1] in ([], other.work_at[:1])
    )
