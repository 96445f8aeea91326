"""The checks of the CUDA context in which a thread gives GPU memory to UCX."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.releases import FindsCudaContext, NeedsPrimaryContext, parse_release
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.evidence import describe_by_rank, describe_locations
from ucxdiag.watch.frames import find_api_call, find_user_locations
from ucxdiag.watch.records import Record


def check_cuda_context(run: CheckedRun) -> Iterator[Fault]:
    """Report threads with no context. It is only information where UCX finds one by itself."""
    if not (events := run.recording.find("no-context")):
        return
    evidence = describe_by_rank(
        (process.rank, _describe_call(call, "no context")) for process, call in events
    )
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


def check_primary_context(run: CheckedRun) -> Iterator[Fault]:
    """Report a context from cuCtxCreate, on a UCX that works only in the primary context."""
    calls = [
        (process.rank, _describe_call(call, "a context from cuCtxCreate"))
        for process, call in run.recording.find("own-context")
        if any(
            NeedsPrimaryContext.holds_for(parse_release(ucx.version)) for ucx in process.find("ucx")
        )
    ]
    if calls:
        evidence = describe_by_rank(calls)
        yield Fault(finding("primary-context-needed", evidence=evidence, confidence="high"))


def _describe_call(record: Record, context: str) -> str:
    call = find_api_call(record.frames) or record.call
    place = describe_locations(find_user_locations(record.frames))
    return f"a thread with {context} gave {call} GPU memory {place}"
