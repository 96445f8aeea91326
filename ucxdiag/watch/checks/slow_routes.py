"""The check for much GPU data on a slow route, and for what put it there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import use_plain_pytorch_memory
from ucxdiag.model.tls import allow_gpu_transports
from ucxdiag.text import format_amount, format_ranks, join_names
from ucxdiag.watch.checks.interface import CheckedRun, Fault
from ucxdiag.watch.ledger import ONE_SIDED, Fact, Origin
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import Process
from ucxdiag.watch.routes import add_up_routes
from ucxdiag.watch.traffic import Traffic, list_traffic

SLOW_PATH, ROUTE_UNKNOWN = "slow-path", "route-unknown"
#: Less than this, over the whole job, costs milliseconds even on the slowest route.
_MIN_SLOW_BYTES = 16 << 20
_MAX_LINES = 6
_READ_SWITCH = "UCX_CUDA_IPC_ENABLE_GET_ZCOPY"
_GPUDIRECT_SWITCH = "UCX_IB_GPU_DIRECT_RDMA"
#: The values that UCX prints for these settings when they are left alone.
_PROTOCOL_DEFAULTS = {"UCX_RNDV_SCHEME": ("auto",), "UCX_PROTOS": ("all", "*")}
LOOK_FOR_CURE = "To find a cure and prove it: `ucxdiag try -- COMMAND`."


class _Cause(NamedTuple):
    #: It follows the word "because".
    clause: str
    advice: str = ""
    layer: str = "configuration"


def find_slow_traffic(recording: Recording) -> list[Traffic]:
    """Return the traffic on slow routes, unless there is too little of it to matter."""
    slow = [one for one in list_traffic(recording) if one.is_slow]
    return slow if sum(one.row.size for one in slow) >= _MIN_SLOW_BYTES else []


def check_slow_routes(run: CheckedRun) -> Iterator[Fault]:
    """Warn of large GPU messages that were copied or emulated, where they could go directly."""
    if not (slow := find_slow_traffic(run.recording)):
        return
    slow.sort(key=lambda one: -one.row.size)
    causes = list(dict.fromkeys(cause for one in slow for cause in _find_causes(one)))
    amount = format_amount(sum(one.row.size for one in slow))
    because = ", and because ".join(cause.clause for cause in causes)
    why = f"That is because {because}." if causes else "Nothing that was seen says why."
    yield Fault(
        finding(
            SLOW_PATH,
            summary=f"{amount} of GPU data took a slow route. {why} The data is right, and UCX "
            "logs nothing.",
            evidence=_describe_lines(slow),
            next_step=" ".join([*filter(None, (cause.advice for cause in causes)), LOOK_FOR_CURE]),
            layer=causes[0].layer if causes else "",
        )
    )


def _describe_lines(slow: Sequence[Traffic]) -> list[str]:
    groups: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for row in add_up_routes(slow):
        how = f"{row.kind} route over {join_names(row.lanes)}" if row.lanes else f"{row.kind} route"
        place = row.used_at[0] if row.used_at else "An unknown line"
        groups.setdefault((place, how), []).append((row.rank, row.sent_bytes))
    return [
        f"{place}: {format_amount(sum(size for _, size in sent))} took a {how} "
        f"({format_ranks(rank for rank, _ in sent)})."
        for (place, how), sent in list(groups.items())[:_MAX_LINES]
    ]


def report_unknown_routes(recording: Recording) -> Finding | None:
    """Return why it is not known whether the GPU data took a good route, if there is much of it."""
    unknown = [one for one in list_traffic(recording) if one.is_large_gpu_to_gpu and not one.route]
    size = sum(one.row.size for one in unknown)
    if size < _MIN_SLOW_BYTES:
        return None
    reasons = ", or because ".join(dict.fromkeys(one.reason for one in unknown))
    summary = f"The route of {format_amount(size)} of GPU data is not known, because {reasons}."
    return finding(ROUTE_UNKNOWN, summary=summary)


def _find_causes(traffic: Traffic) -> list[_Cause]:
    assert traffic.route
    facts, process = traffic.row.facts, traffic.process
    if facts & (Fact.SCATTERED | Fact.NO_TARGET):
        whose = "a derived datatype" if Fact.SCATTERED in facts else "the receiver's datatype"
        advice = "Send and receive contiguous GPU buffers, and pack them with a kernel."
        return [_Cause(f"MPI packs {whose} through host memory", advice, "application")]
    processes = [process, *(peer.process for peer in traffic.peers)]
    causes = [*_blame_transports(processes), *_blame_allocator(traffic)]
    if not traffic.route.direct_possible:
        # A put or a get does not show where its peer is, so that may be on this host after all.
        return [
            *(causes if not traffic.peers and facts & ONE_SIDED else []),
            *(_blame_adapters(traffic) or _blame_network(process)),
        ]
    if obstacle := traffic.route.ipc_obstacle:
        advice = "Each rank must see its peer's GPU, and share its IPC and PID namespaces."
        causes.append(_Cause(obstacle, advice))
    if any(one.find("own-context") for one in processes):
        clause = "CUDA IPC needs the GPU's primary context, and the program has only its own"
        advice = "Call cuDevicePrimaryCtxRetain, in place of cuCtxCreate or before it."
        causes.append(_Cause(clause, advice, "application"))
    return [*causes, *_blame_threshold(traffic)] or _blame_protocols(traffic)


def _blame_threshold(traffic: Traffic) -> list[_Cause]:
    threshold = _read_setting(traffic.process, "UCX_RNDV_THRESH")
    is_eager = not traffic.row.facts & (Fact.OFFERED | ONE_SIDED)
    if is_eager and threshold not in ("", "auto", "intra:auto,inter:auto"):
        return [_Cause(f"UCX_RNDV_THRESH={threshold} has even large messages sent eagerly")]
    return []


def _read_setting(process: Process, name: str) -> str:
    """Return the value that UCX used, in the user's own words if it came from a variable."""
    values = (ucx.variable.get(name) or ucx.setting.get(name, "") for ucx in process.find("ucx"))
    return next(values, "")


def _blame_adapters(traffic: Traffic) -> list[_Cause]:
    """Return why data that did go through RDMA adapters was not read or written in place."""
    assert traffic.route
    if not traffic.route.uses_adapters:
        return []
    clause = "the adapter did not reach GPU memory itself, probably for lack of GPUDirect RDMA"
    advice = "`ucxdiag doctor` shows whether a host has the kernel's part of that."
    causes = _blame_protocol_settings(traffic) + _blame_threshold(traffic)
    switch = _read_setting(traffic.process, _GPUDIRECT_SWITCH)
    if switch.lower() in ("n", "no", "0"):
        causes.append(_Cause(f"{_GPUDIRECT_SWITCH}={switch} turns GPUDirect RDMA off"))
    if all(lane.startswith("ud_") for lane in traffic.route.lanes):
        causes.append(_Cause("UCX used only UD, which has no remote reads or writes"))
    return causes or [_Cause(clause, advice, "system")]


def _blame_network(process: Process) -> list[_Cause]:
    variables = {name: value for ucx in process.find("ucx") for name, value in ucx.variable.items()}
    limits = [
        f"{name}={variables[name]}" for name in ("UCX_TLS", "UCX_NET_DEVICES") if name in variables
    ]
    if not any(record.has_rdma for record in process.find("surroundings")):
        clause = "UCX emulates puts and gets where it can use neither CUDA IPC nor RDMA"
        advice = f"Within a host, a READ may need {_READ_SWITCH}=on. Between hosts, it needs RDMA."
        return [_Cause(clause, advice, "system")]
    return [_Cause(f"UCX used no RDMA, probably owing to {' or '.join(limits)}")] if limits else []


def _blame_transports(processes: Sequence[Process]) -> Iterator[_Cause]:
    for value in dict.fromkeys(_read_setting(process, "UCX_TLS") for process in processes):
        if value and allow_gpu_transports(value) != value:
            yield _Cause(f"UCX_TLS={value} leaves out cuda_ipc")


def _blame_allocator(traffic: Traffic) -> Iterator[_Cause]:
    origin, whose, owners = traffic.row.origin, "it", [traffic.process]
    if origin == Origin.PLAIN:
        theirs = {one for peer in traffic.peers for one in peer.target_origins} - {Origin.SCATTERED}
        if not theirs or Origin.PLAIN in theirs:
            return
        origin, whose = min(theirs), "the buffer at the other end"
        owners = [peer.process for peer in traffic.peers]
    variables = {name: value for one in owners for name, value in one.pytorch_variables.items()}
    source = "a stream-ordered pool" if origin == Origin.POOL else "cuMemMap"
    advice = "Allocate the buffers that are sent and received with cudaMalloc."
    if names := list(use_plain_pytorch_memory(variables).variables):
        source = f"PyTorch with {names[0]}={variables[names[0]]}"
        advice = f"Take that option out of {names[0]}."
    yield _Cause(f"{whose} comes from {source}, which CUDA IPC cannot share", advice, "application")


def _blame_protocol_settings(traffic: Traffic) -> list[_Cause]:
    return [
        _Cause(f"{name}={value} probably rules out the direct protocol")
        for name, defaults in _PROTOCOL_DEFAULTS.items()
        if (value := _read_setting(traffic.process, name)) and value not in defaults
    ]


def _blame_protocols(traffic: Traffic) -> list[_Cause]:
    causes = _blame_protocol_settings(traffic)
    if not causes and Fact.GET in traffic.row.facts:
        clause = "by default UCX reads through CUDA IPC only where it finds NVLink"
        causes.append(_Cause(clause, f"{_READ_SWITCH}=on usually cures that.", "UCX"))
    return causes
