"""`doctor`'s output: a line for monitoring, the findings, then what a job would load."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ucxdiag.model.report import Checkup
from ucxdiag.model.stack import Cuda, Host, Mpi, Node, Setting, Stack, Ucx, problem_of
from ucxdiag.render.findings import findings_json, findings_text, verdict_line
from ucxdiag.text import collapse, printable, size_words, wrap

#: A label and its text. With no label it continues the row above; with no text it is left out.
Row: TypeAlias = tuple[str, str]

_MARGIN = 16
_ORIGINS = {
    "mpi": "the one that MPI loads",
    "linker": "the first on the library path",
    "wheel": "from the libucx wheel",
    "nixl": "inside NIXL's wheel",
    None: "",
}
_STATES = {"unknown": "no effect", "invalid": "IGNORED", "fatal": "REJECTED", "effective": ""}


def doctor_text(checkups: Sequence[Checkup]) -> str:
    """Worst first. Every host gets a line, and the first one all its details."""
    worst = checkups[0]
    blocks = [_status_line(checkups)]
    if len(checkups) > 1:
        blocks += ["\n".join(_host_lines(checkups)), printable(f"== {_name(worst.host)} ==")]
    blocks.append(findings_text(worst.findings))
    if worst.host.name:
        blocks += ["\n".join(stack_lines(worst.host)), "\n".join(settings_lines(worst.host.ucx))]
    launcher = "mpiexec -n 2 " if worst.host.mpi.vendor else ""
    step = f"To test transfers, run `{launcher}ucxdiag matrix`."
    if worst.status != "ok":
        step = worst.findings[0].next_step
    verdict = verdict_line(f"{worst.status.upper()}: {worst.summary}. Nothing was sent.")
    blocks.append("\n".join([*wrap(verdict), *wrap(f"Next: {step}", keep_commands=True)]))
    return "\n\n".join(filter(None, blocks))


def doctor_json(checkups: Sequence[Checkup]) -> str:
    """The top-level fields are the worst host's."""
    worst, hosts = checkups[0], [one.host for one in checkups if one.host.name]
    return findings_json(
        worst.findings,
        status=worst.status,
        summary=worst.summary,
        emulated=any(host.cuda.emulated for host in hosts),
        stack=Stack(ucx=hosts[0].ucx, mpi=hosts[0].mpi, cuda=hosts[0].cuda, hosts=hosts),
        host_results=[
            {"name": one.host.name, "status": one.status, "findings": one.findings}
            for one in checkups
            if one.host.name
        ],
    )


def _status_line(checkups: Sequence[Checkup]) -> str:
    """As monitoring plugins write it: one line, with performance data after the bar."""
    worst = checkups[0]
    alike = [one.host.name for one in checkups if one.summary == worst.summary]
    emulated = any(one.host.cuda.emulated for one in checkups)
    where = ", ".join(filter(None, [collapse(alike), "emulated GPU" if emulated else None]))
    text = printable(f"{worst.summary} ({where})" if where else worst.summary).replace("|", r"\x7c")
    return (
        f"{worst.status.upper()}: {text} | gpus={sum(len(one.host.cuda.gpus) for one in checkups)}"
    )


def _host_lines(checkups: Sequence[Checkup]) -> Iterator[str]:
    groups: dict[tuple[str, str, str | None], list[str]] = {}
    for one in checkups:
        groups.setdefault((one.status, one.summary, one.host.ucx.version), []).append(
            _name(one.host)
        )
    for (status, summary, version), names in groups.items():
        release = f" (UCX {version})" if version else ""
        yield from _lay_out(status.upper(), f"{collapse(names)}{release}: {summary}")


def _name(host: Host) -> str:
    return host.name or "missing hosts"


def stack_lines(host: Host) -> list[str]:
    """Everything but the settings."""
    rows = [*_ucx(host.ucx), *_mpi(host.mpi), *_wheels(host), *_cuda(host.cuda), *_node(host.node)]
    rows += [("Python", ", ".join(host.modules)), ("System", host.system)]
    return [line for label, text in rows for line in _lay_out(label, text)]


def settings_lines(ucx: Ucx) -> Iterator[str]:
    if not ucx.version:
        return
    for source in ["environment", *reversed(ucx.config_files)]:
        settings = [setting for setting in ucx.settings if setting.source == source]
        place = "the environment" if source == "environment" else printable(source)
        yield f"Settings from {place}:" + ("" if settings else " none")
        yield from (printable(f"  {one.name}={one.value}{_remark(one)}") for one in settings)


def _remark(setting: Setting) -> str:
    remarks = [
        _STATES[setting.state],
        setting.default is not None and f"default {setting.default or 'empty'}",
        setting.shipped and "comes with UCX",
        setting.in_file and setting.source == "environment" and "overrides a ucx.conf",
    ]
    text = "; ".join(remark for remark in remarks if remark)
    return f"  ({text})" if text else ""


def _ucx(ucx: Ucx) -> Iterator[Row]:
    if not ucx.version:
        yield "UCX", _missing(ucx)
        return
    yield "UCX", ", ".join(filter(None, [ucx.version, _ORIGINS[ucx.origin]]))
    yield "", ucx.path or ""
    states = {True: "loads", False: "DOES NOT LOAD", None: "not checked"}
    yield (
        "  CUDA modules",
        f"libuct_cuda {states[ucx.cuda_transports]}, libucm_cuda {states[ucx.cuda_hooks]}",
    )
    yield "", ucx.cuda_problem or ""
    folders = (path.rpartition("/")[0] for path in ucx.libraries if "_cuda" in path[-30:])
    yield from (("", folder) for folder in dict.fromkeys(folders))


def _mpi(mpi: Mpi) -> Iterator[Row]:
    if not mpi.vendor:
        yield "MPI", _missing(mpi)
        return
    support = {True: ", with UCX", False: ", WITHOUT UCX", None: ""}[mpi.has_ucx]
    yield "MPI", f"{mpi.vendor} {mpi.version}{support}{' built in' if mpi.ucx_built_in else ''}"
    yield "", mpi.path or ""
    yield "", mpi.mpiexec or ""


def _wheels(host: Host) -> Iterator[Row]:
    if nixl := host.nixl:
        own = f"on its own UCX {nixl.ucx.version}" if nixl.ucx else "with no UCX of its own"
        yield "NIXL", nixl.problem or f"{nixl.version or ''} ({nixl.package}), {own}"
    for index, path in enumerate(host.python_ucx):
        yield "" if index else "UCX in wheels", path


def _cuda(cuda: Cuda) -> Iterator[Row]:
    parts = [cuda.driver, cuda.version and f"for CUDA {cuda.version}"]
    if cuda.emulated:
        parts.append("emulated")
    yield "Driver", ", ".join(filter(None, parts)) or "none"
    yield "", cuda.path or ""
    if not cuda.gpus:
        yield "GPUs", _missing(cuda)
        return
    yield "CUDA runtime", cuda.runtime_path or "no libcudart that works with this driver"
    alike = Counter((gpu.name, gpu.memory_total) for gpu in cuda.gpus)
    for index, ((name, total), count) in enumerate(alike.items()):
        free = min(gpu.memory_free for gpu in cuda.gpus if gpu.name == name)
        memory = f"{total >> 20} MiB"
        if free:
            memory += f", at least {free >> 20} free" if count > 1 else f", {free >> 20} free"
        yield "" if index else "GPUs", f"{count} x {name}, {memory}"


def _node(node: Node) -> Iterator[Row]:
    yield "RDMA devices", ", ".join(node.rdma_devices) or "none"
    idle = (f"{port} is {state}" for port, state in node.rdma_ports.items() if state != "ACTIVE")
    yield "", ", ".join(idle)
    dmabuf = "; the driver offers dma-buf" if node.dmabuf else ""
    yield "peermem", f"{node.peermem} is loaded" if node.peermem else f"not loaded{dmabuf}"
    yield "gdrdrv", "loaded" if node.gdrdrv else "not loaded"
    yield "memlock", "unlimited" if node.memlock is None else size_words(node.memlock)
    if not node.shm_writable:
        yield "/dev/shm", "missing or read-only"
    elif node.shm_total is None or node.shm_free is None:
        yield "/dev/shm", "unlimited"
    else:
        yield "/dev/shm", f"{node.shm_total >> 20} MiB, {node.shm_free >> 20} free"


def _missing(part: Ucx | Mpi | Cuda) -> str:
    """The cause alone: the findings give the remedy."""
    problem = problem_of(part)
    return problem.cause if problem else "none"


def _lay_out(label: str, text: str) -> list[str]:
    return wrap(text, label.ljust(_MARGIN), " " * _MARGIN)
