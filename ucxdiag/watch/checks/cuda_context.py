"""The check for threads that give GPU memory to UCX with no current CUDA context."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.releases import FindsCudaContext, parse_release
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.evidence import describe_by_rank, describe_locations
from ucxdiag.watch.frames import find_api_call, find_user_locations
from ucxdiag.watch.records import Record


def check_cuda_context(run: CheckedRun) -> Iterator[Fault]:
    """Report such threads. It is only information where UCX finds a context by itself."""
    if not (events := run.recording.find("no-context")):
        return
    evidence = describe_by_rank((process.rank, _describe_call(call)) for process, call in events)
    releases = {parse_release(ucx.version) for process, _ in events for ucx in process.find("ucx")}
    since = FindsCudaContext.since
    if releases and all(map(FindsCudaContext.holds_for, releases)):
        summary = "A thread with no CUDA context passed GPU memory. This UCX finds one for it."
        step = f"For UCX before {since}, call cudaSetDevice in every thread that communicates."
        found = finding(
            "no-cuda-context", summary=summary, evidence=evidence, next_step=step, severity="info"
        )
    else:
        summary = (
            f"A thread with no CUDA context passed GPU memory. Before {since}, UCX may then crash, "
            "or deliver wrong data with no error."
        )
        found = finding("no-cuda-context", summary=summary, evidence=evidence, confidence="medium")
    yield Fault(found)


def _describe_call(record: Record) -> str:
    call = find_api_call(record.frames) or record.call
    place = describe_locations(find_user_locations(record.frames))
    return f"a thread with no context gave {call} GPU memory {place}"
