"""GPU memory that UCX recognised and could not move, or that ran out."""

from collections.abc import Iterator

from ucxdiag.explain.events import Log
from ucxdiag.explain.rules.candidate import (
    LIKELY,
    PLAUSIBLE,
    POSSIBLE,
    STATED,
    STRONG,
    Candidate,
    on_messages,
)
from ucxdiag.explain.rules.crash import Crash, crashes, is_idle
from ucxdiag.explain.rules.memory_type import host_access

_AFTERMATH = ("worker-restart", "peer-gone")
_TELLING_FRAMES = {
    "gdr-copy-pin": r"uct_gdr_copy|libgdrapi|\bgdr_(?:pin|map|copy)",
    "managed-memory": r"cuMemGetHandleForAddressRange",
    "mem-hooks-unavailable": r"ucs_rcache_region_invalidate",
}


def from_messages(log: Log) -> Iterator[Candidate]:
    yield from _ipc(log)
    yield from _registration(log)
    yield from _exhaustion(log)
    yield from _hang(log)


def from_crash(log: Log, crash: Crash) -> Iterator[Candidate]:
    for id, pattern in _TELLING_FRAMES.items():
        if crash.owner in ("ucx", "cuda") and (frame := crash.find(pattern, 8)):
            yield Candidate(id, STRONG - 2, crash.evidence(frame), crash.order)
    if crash.owner in ("ucx", "cuda") and log.has("managed"):
        evidence = log.lines("managed") + crash.evidence()
        yield Candidate("managed-memory", PLAUSIBLE + 5, evidence, crash.order)


def _ipc(log: Log) -> Iterator[Candidate]:
    yield from on_messages(log, "async-vmm-ipc", STRONG + 5, "ipc-get", also=("rkey-pack",))
    yield from on_messages(log, "async-vmm-ipc", PLAUSIBLE + 5, "rkey-pack", also=("async-memory",))
    for candidate in on_messages(log, "ipc-stale-handle", STATED, "ipc-already-open"):
        if "gpu_ipc_handle_map" not in candidate.evidence[0].text:
            candidate.layer = "UCX"
        elif log.has("gpu-binding"):
            candidate.score = LIKELY
        yield candidate
    if log.has("gpu-binding"):
        kinds = ("ipc-open", "ipc-already-open", "remote-register")
        yield from on_messages(log, "ipc-gpu-isolation", STRONG + 5, *kinds, also=("gpu-binding",))
    elif not log.has("ipc-already-open", "ipc-no-memory"):
        yield from on_messages(log, "ipc-gpu-isolation", LIKELY, "ipc-open", "remote-register")
        yield from on_messages(log, "ipc-stale-handle", POSSIBLE, "ipc-open")


def _registration(log: Log) -> Iterator[Candidate]:
    yield from on_messages(log, "gdr-copy-pin", STATED, "gdr-pin", also=("staging-register",))
    yield from on_messages(log, "gdr-copy-pin", LIKELY, "staging-register")
    yield from on_messages(log, "managed-memory", STRONG + 5, "managed-register")
    score = STRONG if log.has("managed") else PLAUSIBLE + 5
    yield from on_messages(log, "managed-memory", score, "fragment-pool", also=("managed",))
    yield from on_messages(log, "stale-rcache", LIKELY, "rdma-protection")
    if log.has("verbs-no-memory", "memlock", "gdr-pin"):
        return
    kinds = ("verbs-register", "cuda-register", "buffer-register")
    if first := log.first(*kinds):
        lines = log.lines(*kinds)
        score = STRONG if log.has("cuda-register") else LIKELY
        # UCX says which type it took the buffer for.
        as_host = any("(host)" in line.text or "bit 0x1 " in line.text for line in lines)
        if as_host and log.has("gpu"):
            yield from host_access(log, LIKELY, lines, first.order)
        if as_host or not log.has(*kinds[:2]):
            score = PLAUSIBLE
        yield Candidate("gpudirect-reg-failed", score, lines, first.order)


def _exhaustion(log: Log) -> Iterator[Candidate]:
    yield from on_messages(log, "ipc-cache-oom", STATED, "ipc-no-memory", also=("gpu-no-memory",))
    if log.has("worker-restart") and log.has("peer-gone") and log.has("ucx"):
        # The worker that died may have said why in a log of its own.
        yield from on_messages(log, "pool-oom", PLAUSIBLE, "worker-restart", also=("peer-gone",))
    if log.has("ipc"):
        yield from on_messages(log, "ipc-cache-oom", LIKELY, "gpu-leak", also=("ipc",))
    if not (first := log.first("gpu-no-memory")):
        return
    climbing = len(log.messages.get("memory-report", [])) >= 3
    from_driver = "cuda_error_out_of_memory" in first.line.text.lower()
    # The cache is likelier where memory climbs, or where nothing suggests a pool.
    if log.has("pool"):
        cached = climbing and log.has("ipc")
    elif log.has("pooling-library"):
        cached = climbing or (from_driver and log.has("ipc"))
    else:
        cached = climbing or log.has("ipc") or (from_driver and log.has("mpi", "ucx"))
    score = STATED if log.has("pool", "pooling-library") and not cached else LIKELY
    yield from on_messages(log, "pool-oom", score, "gpu-no-memory", also=_AFTERMATH)
    if cached or from_driver or log.has("mpi", "ucx"):
        score = LIKELY + 5 if cached else POSSIBLE
        hints = ("ipc", "memory-report")
        yield from on_messages(log, "ipc-cache-oom", score, "gpu-no-memory", also=hints)


def _hang(log: Log) -> Iterator[Candidate]:
    if log.has("segfault", "ucx-error") or crashes(log):
        return
    stalled = log.lines("hang", "time-limit")
    for trace in log.traces:
        ipc = [frame for frame in trace.frames if "cuda_ipc" in frame.function]
        cuda = [f for f in trace.frames if f.owner == "cuda" or "uct_cuda" in f.function]
        talking = [frame for frame in trace.frames if frame.owner in ("ucx", "mpi")]
        if cuda and talking:
            lines = [cuda[0].line, (ipc or talking)[0].line, *stalled]
            yield Candidate("cuda-ipc-hang", STRONG if ipc else LIKELY, lines, trace.order)
        elif cuda and not is_idle(trace.frames) and log.has("ucx"):
            yield Candidate("cuda-ipc-hang", PLAUSIBLE + 4, [cuda[0].line, *stalled], trace.order)
    if not (stalled or log.timed_out):
        return
    if hints := log.lines("ipc", "ucx-py-progress"):
        yield Candidate("cuda-ipc-hang", PLAUSIBLE + 5, stalled + hints)
    elif log.has("gpu") and log.has("mpi", "ucx"):
        score = PLAUSIBLE if log.has("hang") else POSSIBLE
        yield Candidate("cuda-ipc-hang", score, stalled + log.lines("gpu"))
