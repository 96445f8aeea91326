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
        # Each joins the best report that it can be a repeat of, so the fullest come first.
        for race in sorted(_list_reports(process), key=_rank_report):
            if same := next((other for other in distinct if _repeats(race, other)), None):
                # One pass may be reported twice: first from ordering, and then with proof.
                is_other_pass = race.evidence == same.evidence
                same.times = (
                    same.times + race.times if is_other_pass else max(same.times, race.times)
                )
            else:
                distinct.append(race)
        races += distinct
    return sorted(races, key=lambda race: not race.proved)


def _list_reports(process: Process) -> Iterator[Race]:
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


def _rank_report(race: Race) -> tuple[bool, bool]:
    return not (race.used_at and race.work_at), not race.proved


def _repeats(race: Race, other: Race) -> bool:
    """Whether a report adds nothing to another. One that was not sampled has fewer lines."""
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
