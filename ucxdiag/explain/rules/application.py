"""Faults of the program and its libraries, which UCX at most reports."""

import re
from collections.abc import Iterator

from ucxdiag.explain.events import Frame, Log, Message
from ucxdiag.explain.rules.candidate import (
    LIKELY,
    PLAUSIBLE,
    POSSIBLE,
    STATED,
    STRONG,
    Candidate,
    on_messages,
)
from ucxdiag.explain.rules.crash import Crash

_EXITING = (
    r"run_exit_handlers| (?:__GI_)?(?:on_)?exit$|__cxa_finalize|_dl_(?:call_)?fini|call_tls_dtors"
    r"|do_global_dtors|Py_Finalize|Py_Exit|finalize_modules|jl_atexit_hook"
)
_DESTRUCTOR = r"D[012]Ev|::~|cudnnDestroy|cublasDestroy|raft.{1,3}interruptible"
_FINALIZING = (
    r"(?i:mpi_finalize)|ucp_(?:worker_destroy|cleanup)|uct_(?:iface|md)_close|pml_ucx_cleanup"
)
_MEMORY_RESOURCE = r"rmm::|N3rmm|librmm|/rmm/|memory_resource"
_NEEDS_CONTEXT = r"cuEventQuery|cuda\w*_event_fd_arm|ucp_worker_arm|cuCtxGet|cuMemGetAddressRange"
_FROM_COMMUNICATION = re.compile(r"(?i)\bucx\b|\.c:\d+ +(?:fatal|assert)|mpi|return value:")


def from_messages(log: Log) -> Iterator[Candidate]:
    yield from _cuda_errors(log)
    yield from _teardown(log)
    score = STATED - 2 if log.has("ucx", "mpi") else PLAUSIBLE
    yield from on_messages(log, "no-cuda-context", score, "no-context", also=("early-context",))
    # UCX's stream was made under another context than the one that is current now.
    yield from on_messages(log, "no-cuda-context", LIKELY, "other-context")
    if not log.traces:
        yield from _after_the_end(log, log.first("segfault"))
    yield from _wrong_results(log)


def from_crash(log: Log, crash: Crash) -> Iterator[Candidate]:
    yield from _signal_clash(log, crash)
    yield from _at_exit(log, crash)
    if crash.site is None and crash.signal.lines and crash.signal.reason != "forbidden":
        yield from _after_the_end(log, Message(crash.signal.lines[0], crash.order))
    in_driver = crash.owner == "cuda" and crash.passes_through("ucx")
    if in_driver and (frame := crash.find(_NEEDS_CONTEXT)):
        yield Candidate("no-cuda-context", LIKELY, crash.evidence(frame), crash.order)
    elif in_driver:
        yield Candidate("no-cuda-context", POSSIBLE + 8, crash.evidence(), crash.order)


def _wrong_results(log: Log) -> Iterator[Candidate]:
    timing = log.has("unsynchronised")
    if not (timing or (log.has("gpu") and log.has("mpi", "ucx"))):
        return
    also = ("unsynchronised",)
    # Stale data does not make the CPU touch a device pointer.
    touched = any(trace.signal and trace.signal.reason == "forbidden" for trace in log.traces)
    score = POSSIBLE if touched else LIKELY if timing else PLAUSIBLE
    yield from on_messages(log, "missing-stream-sync", score, "wrong-data", also=also)
    yield from on_messages(log, "ipc-stale-handle", POSSIBLE, "wrong-data")
    yield from on_messages(log, "stale-rcache", POSSIBLE, "wrong-data")
    if timing and log.has("gpu") and log.has("mpi") and not log.has("exception"):
        yield from on_messages(log, "missing-stream-sync", PLAUSIBLE, "failed-check", also=also)


def _cuda_errors(log: Log) -> Iterator[Candidate]:
    for kind in ("broken-kernel", "wrong-binary"):
        if first := log.first(kind):
            reported = log.has("ucx-error", "mpi-error") or _FROM_COMMUNICATION.search(
                first.line.text
            )
            if reported:
                yield Candidate("cuda-error-via-ucx", STATED, [first.line], first.order)
            else:
                yield Candidate(
                    "not-ucx",
                    STRONG,
                    [first.line],
                    first.order,
                    summary="The application hit a CUDA error of its own. UCX plays no part.",
                    next_step="Find the faulty kernel with `compute-sanitizer PROGRAM`, or rebuild "
                    "for this GPU and driver if the error is about the binary.",
                )
    yield from on_messages(log, "cuda-error-via-ucx", LIKELY + 6, "no-staging")


def _teardown(log: Log) -> Iterator[Candidate]:
    yield from on_messages(log, "cuda-teardown-order", LIKELY + 5, "cuda-dereg")
    if not (first := log.first("cuda-gone")):
        return
    if _FROM_COMMUNICATION.search(first.line.text) or log.has(
        "cuda-dereg", "finalize", "ucx-error"
    ):
        yield from on_messages(
            log, "cuda-teardown-order", STATED, "cuda-gone", also=("cuda-dereg",)
        )
    else:
        # Some other library's destructor outlived CUDA.
        yield from on_messages(log, "exit-order-crash", LIKELY + 5, "cuda-gone")
        yield from on_messages(log, "cuda-teardown-order", PLAUSIBLE, "cuda-gone")


def _signal_clash(log: Log, crash: Crash) -> Iterator[Candidate]:
    signal = crash.signal
    if not signal.caught_by_ucx or signal.name != "SIGSEGV" or crash.in_copy:
        return
    unused = [
        m.line for m in log.messages.get("unused-variable", []) if "error_signals" in m.matched
    ]
    # Julia's safepoints are forbidden pages. The JVM also lets null pointers fault.
    java = log.has("java") or crash.find("libjvm")
    if not (java or unused or signal.reason == "forbidden"):
        return
    if crash.owner == "runtime" and not crash.passes_through("ucx"):
        yield Candidate("signal-handler-clash", STRONG + 2, unused + crash.evidence(), crash.order)
    elif crash.site is None and (java or unused or log.has("julia")):
        # A safepoint is a few bytes into its page; a GPU buffer is aligned.
        safepoint = signal.address is not None and 0 < signal.address % 4096 <= 16
        score = LIKELY if unused or safepoint or not log.has("gpu") else POSSIBLE
        yield Candidate("signal-handler-clash", score, unused + crash.evidence(), crash.order)
    elif java and crash.site and re.search(r"/(?:jvm|jre|jdk)|/java$", crash.site.place):
        yield Candidate("signal-handler-clash", STRONG, crash.evidence(), crash.order)


def _at_exit(log: Log, crash: Crash) -> Iterator[Candidate]:
    exiting = crash.find(_EXITING)
    if crash.passes_through("ucx", "mpi"):
        closing = crash.find(_FINALIZING) or exiting
        if closing:
            cuda = crash.find(r"(?i)cuda|\bcu[A-Z]")
            score = STRONG - 2 if cuda else PLAUSIBLE if log.has("gpu") else POSSIBLE
            yield Candidate(
                "cuda-teardown-order", score, crash.evidence(cuda, closing), crash.order
            )
        return
    destructor = crash.find(_DESTRUCTOR)
    if exiting or _called_by_libc(crash):
        evidence = crash.evidence(destructor, exiting) + log.lines("cuda-gone")
        yield Candidate("exit-order-crash", STRONG + 3, evidence, crash.order)
    elif crash.signal.name == "SIGSEGV" and (frame := _allocating(log, crash)):
        yield Candidate(
            "exit-order-crash",
            STRONG + 2 if log.has("hugectr") else LIKELY + 5,
            log.lines("hugectr") + crash.evidence(frame),
            crash.order,
            summary="An allocation went to an RMM memory resource that had been destroyed. A "
            "library made its own resource the current one and later freed it. UCX at most "
            "printed the trace; no UCX setting helps.",
            next_step="Restore the resource with rmm.mr.set_current_device_resource once that "
            "library is done, or upgrade it. With HugeCTR: `export HCTR_RMM_SETTABLE=0`.",
        )
    elif frame := crash.find(r"cudnnDestroy|raft.{1,3}interruptible", 6):
        yield Candidate("exit-order-crash", LIKELY + 5, crash.evidence(frame), crash.order)
    elif crash.signal.reason == "protection" and not crash.find(r" main$"):
        # A wild pointer, as read from freed memory.
        score = PLAUSIBLE + 2 if log.has("finished") or crash.site is None else POSSIBLE + 8
        yield Candidate("exit-order-crash", score, crash.evidence(), crash.order)


def _after_the_end(log: Log, crash: Message | None) -> Iterator[Candidate]:
    """With no frames, a crash at exit shows only by coming when the program has finished."""
    finished = log.latest.get("finished")
    if crash and (lines := log.lines("no-python-frame")):
        yield Candidate("exit-order-crash", PLAUSIBLE + 5, [crash.line, *lines], crash.order)
    elif crash and finished and 0 < crash.order - finished.order <= 2:
        yield Candidate("exit-order-crash", PLAUSIBLE - 2, [finished.line, crash.line], crash.order)


def _allocating(log: Log, crash: Crash) -> Frame | None:
    """The frame that was asking RMM for memory. Python's and stripped ones only show cuDF."""
    if log.has("hugectr") and "hugectr" not in f"{crash.site and crash.site.place}".lower():
        return crash.find(f"{_MEMORY_RESOURCE}|cudf", 8)
    return crash.find(rf"(?:{_MEMORY_RESOURCE}).*(?:alloc|device_buffer|uvector|DeviceBuffer)", 4)


def _called_by_libc(crash: Crash) -> bool:
    """A stripped libc's `exit` shows as more of its frames under the program's than `main` has."""
    outer = crash.frames[::-1]
    start = next((n for n, f in enumerate(outer[:3]) if "libc_start_main" in f.function), None)
    if start is None:
        return False
    inside = outer[start + 1 : start + 3]
    return (
        len(inside) == 2 and all(frame.owner == "system" for frame in inside) and bool(crash.site)
    )
