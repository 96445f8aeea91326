"""The CPU touched a device pointer. Whose code did it, and why did that code think it could?"""

import re
from collections.abc import Iterator

from ucxdiag.explain.events import Line, Log
from ucxdiag.explain.rules.candidate import (
    ASIDE,
    LIKELY,
    PLAUSIBLE,
    POSSIBLE,
    STATED,
    STRONG,
    Candidate,
    on_messages,
)
from ucxdiag.explain.rules.crash import Crash
from ucxdiag.model.tls import allowing, allows_cuda_copy

_NO_CUDA = ("cuda-transport-missing", "cuda-module-missing", "ucx-built-without-cuda")
_UCX_INFO = ("ucx-build", "ucx-transport-list")
_OFF = ("n", "no", "0", "off")
_MPI_SWITCHES = (
    "OMPI_MCA_opal_cuda_support",
    "OMPI_MCA_mpi_cuda_support",
    "MPIR_CVAR_ENABLE_GPU",
    "MPICH_GPU_SUPPORT_ENABLED",
    "MV2_USE_CUDA",
)
_REDUCTION = r"ompi_op_|mca_op_|MPIR_(?:SUM|PROD|MAXF|MINF|Reduce_local)"
_CPU_ONLY_CALL = (
    r"NBC_|libnbc|(?i:MPIR?_I(?:all)?reduce|MPIR?_I?(?:ex)?scan|MPI_Reduce_local|accumulate)"
    r"|MPIDU_Sched|MPIR_TSP_|MPII_Genutil|MPI_Reduce_scatter\b"
)
_ONE_SIDED = (
    r"ucp_(?:rma|amo|atomic|put|get)_|ucp_proto_(?:put|get)_am|_osc_"
    r"|MPI_(?:R?[Pp]ut|R?[Gg]et|Fetch_and_op|Compare_and_swap)\b|MPI_Win_"
)
_MPI_COPY = r"convertor|non_overlap|datatype|Localcopy|Typerep|yaks|Segment_|btl_|_ob1"
#: Debian's and Ubuntu's UCX, and the copy inside MPI wheels, are built without CUDA.
_UCX_WITHOUT_CUDA = r"/lib/\w+-linux-gnu/libuc[pt]\.|(?:openmpi|mpich)\.libs/libuc[pt]"


def from_messages(log: Log) -> Iterator[Candidate]:
    yield from on_messages(log, "cray-gtl-not-linked", STATED, "gtl-not-linked")
    yield from on_messages(log, "gpu-op-unsupported", STATED, "op-unsupported")
    yield from on_messages(log, "mpi-not-cuda-aware", STRONG, "btl-bad-address")
    for candidate in on_messages(log, "mpi-not-cuda-aware", STRONG, "mpi-without-cuda"):
        copes = re.search(r"(?i)warn|note|fall(?:ing|s)? ?back", candidate.evidence[0].text)
        if copes and not log.has("ended", "segfault") and not log.traces:
            candidate.score, candidate.severity = ASIDE + 5, "warning"
        yield candidate
    yield from on_messages(log, "ucx-no-cuda", STRONG, "cuda-unsupported")
    if first := log.first("taken-for-host", "tls-without-cuda"):
        yield from _narrowed_tls(log, STATED, [first.line], first.order)
        yield from on_messages(log, "ucx-no-cuda", STRONG, "taken-for-host", also=_NO_CUDA)
        yield from on_messages(log, "ucx-no-cuda", PLAUSIBLE, "tls-without-cuda")
        yield from on_messages(log, "cuda-copy-missing", LIKELY, "tls-without-cuda")
        yield from on_messages(log, "cuda-copy-missing", POSSIBLE, "taken-for-host")
    if not log.has("ucx-error"):
        yield from on_messages(log, "ucx-no-cuda", PLAUSIBLE, "nixl-refused")
    if first := log.first("cma-bad-address", "socket-bad-address"):
        if re.search(r"(?i)ucx|(?:cma|knem|xpmem|sock)\w*\.c:|pid=|delivered", first.line.text):
            yield from host_access(log, LIKELY, [first.line], first.order)
        else:
            yield Candidate("mpi-not-cuda-aware", LIKELY, [first.line], first.order)
    if (first := log.first("read-only-memory")) and log.has("mpi", "ucx"):
        yield from _unplaced_access(log, LIKELY - 5, [first.line], first.order)
    if (first := log.first("cuda-module-missing")) and not log.has("ucx-has-cuda"):
        yield Candidate("ucx-no-cuda", ASIDE + 5, [first.line], first.order, severity="warning")


def from_crash(log: Log, crash: Crash) -> Iterator[Candidate]:
    if not crash.may_be_device_access:
        return
    forbidden = crash.signal.reason == "forbidden"
    # Without the kernel's reason, a bad host pointer would look the same.
    sure = forbidden or log.has("gpu")
    doubt = 0 if sure else 10
    cpu_only, one_sided = crash.find(_CPU_ONLY_CALL), crash.find(_ONE_SIDED)
    if crash.owner == "mpi":
        reduction = crash.find(_REDUCTION, 6)
        if cpu_only or one_sided:
            evidence = crash.evidence(cpu_only or one_sided)
            yield Candidate("gpu-op-unsupported", STRONG - doubt, evidence, crash.order)
            if not reduction:
                yield Candidate("mpi-not-cuda-aware", POSSIBLE, evidence, crash.order)
        elif reduction or forbidden or crash.in_copy or (sure and crash.find(_MPI_COPY, 4)):
            evidence = crash.evidence() + _mpi_switched_off(log)
            score = LIKELY if reduction or not crash.find(_MPI_COPY, 6) else STRONG
            yield Candidate("mpi-not-cuda-aware", score - doubt, evidence, crash.order)
            if reduction:
                yield Candidate("gpu-op-unsupported", PLAUSIBLE - doubt, evidence, crash.order)
    elif crash.owner == "ucx":
        if one_sided:
            evidence = crash.evidence(one_sided)
            yield Candidate("gpu-op-unsupported", LIKELY + 3 - doubt, evidence, crash.order)
        if forbidden or crash.in_copy or crash.find(r"am_short|_pack|_unpack|am_bcopy", 5):
            yield from host_access(log, LIKELY - doubt, crash.evidence(), crash.order, crash)
    elif crash.site is None or crash.site.style == "python":
        if forbidden or (log.has("gpu") and log.has("mpi", "ucx")):
            score = PLAUSIBLE if forbidden or crash.in_copy else POSSIBLE + 8
            yield from _unplaced_access(log, score, crash.evidence(), crash.order)
            if forbidden and _only_open_mpi_spoke(log, crash):
                yield Candidate("mpi-not-cuda-aware", score + 3, crash.evidence(), crash.order)
        elif crash.site and log.has("mpi", "ucx"):
            # Python's frames do not show whether the call was into MPI.
            yield Candidate("memtype-misdetect", POSSIBLE + 5, crash.evidence(), crash.order)


def host_access(
    log: Log, score: int, evidence: list[Line], order: int, crash: Crash | None = None
) -> Iterator[Candidate]:
    """UCX handled a device pointer as host memory. The rest of the log may say why."""
    reasons = list(_narrowed_tls(log, score + 15, evidence, order))
    if lines := _without_cuda(log):
        reasons.append(Candidate("ucx-no-cuda", score + 16, lines + evidence, order))
    if lines := log.lines("hooks-failed"):
        lines += _set_to(log, "UCX_MEM_EVENTS", _OFF)
        reasons.append(Candidate("mem-hooks-unavailable", score + 5, lines + evidence, order))
    yield from reasons
    if any(reason.id != "mem-hooks-unavailable" for reason in reasons):
        return

    cache_off = _set_to(log, "UCX_MEMTYPE_CACHE", _OFF)
    has_cuda = log.has("ucx-has-cuda") or any(
        "--with-cuda" in message.matched for message in log.messages.get("ucx-build", [])
    )
    packaged = crash.find(_UCX_WITHOUT_CUDA) if crash else None
    hints = cache_off + ([packaged.line] if packaged else []) + log.lines(*_UCX_INFO)
    if not has_cuda:
        yield Candidate("ucx-no-cuda", score + 2 if hints else POSSIBLE, hints + evidence, order)
    if "UCX_TLS" not in log.settings:
        yield Candidate("cuda-copy-missing", score - 5 if cache_off else POSSIBLE, evidence, order)
    if pooled := log.lines("async-memory"):
        yield Candidate("async-vmm-ipc", score - 8, pooled + evidence, order)
    culprits = _set_to(log, "UCX_MEM_CUDA_HOOK_MODE", ("reloc", "none"))
    if cache_off:
        score = POSSIBLE + 10
    elif has_cuda or culprits:
        score += 10
    yield Candidate("memtype-misdetect", score, culprits + evidence, order)


def _unplaced_access(log: Log, score: int, evidence: list[Line], order: int) -> Iterator[Candidate]:
    """No frames say whether it was UCX or MPI that touched the pointer."""
    yield from host_access(log, score, evidence, order)
    off = _mpi_switched_off(log)
    yield Candidate(
        "mpi-not-cuda-aware", score + 20 if off else POSSIBLE + 1, off + evidence, order
    )
    if calls := log.lines("cpu-only-call"):
        yield Candidate("gpu-op-unsupported", score + 12, calls + evidence, order)


def _only_open_mpi_spoke(log: Log, crash: Crash) -> bool:
    """Before 1.20, a UCX that is loaded reports a crash ahead of Open MPI."""
    by_open_mpi = any("Signal code: " in line.text for line in crash.signal.lines)
    by_ucx = any(trace.signal and trace.signal.caught_by_ucx for trace in log.traces)
    return by_open_mpi and not by_ucx and not log.has("ucx")


def _narrowed_tls(log: Log, score: int, evidence: list[Line], order: int) -> Iterator[Candidate]:
    value, line = log.settings.get("UCX_TLS", ("", None))
    if line and value and not allows_cuda_copy(value):
        repaired = allowing(value, "cuda_copy")
        command = f"export UCX_TLS={repaired}" if repaired else "unset UCX_TLS"
        step = f"Run again with `{command}`, which lets UCX use cuda_copy."
        yield Candidate("cuda-copy-missing", score, [line, *evidence], order, next_step=step)


def _without_cuda(log: Log) -> list[Line]:
    if log.has("ucx-has-cuda"):
        # UCX looks for a module in several places, and complains of each miss.
        return log.lines("cuda-transport-missing")
    value, line = log.settings.get("UCX_MODULES", ("", None))
    return log.lines(*_NO_CUDA) + ([line] if line and re.match(r"\^.*\bcuda\b", value) else [])


def _mpi_switched_off(log: Log) -> list[Line]:
    lines = [line for name in _MPI_SWITCHES for line in _set_to(log, name, (*_OFF, "false"))]
    return lines + log.lines("mpi-built-without-cuda")


def _set_to(log: Log, name: str, values: tuple[str, ...]) -> list[Line]:
    """The line that shows the variable with one of these values, unless UCX ignored it."""
    value, line = log.settings.get(name, ("", None))
    ignored = any(
        name.lower() in unused.matched for unused in log.messages.get("unused-variable", [])
    )
    return [line] if line and value.lower() in values and not ignored else []
