"""`doctor`'s output: a line for monitoring, the findings, then what a job would load."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import TypeAlias

from ucxdiag.model.report import Checkup
from ucxdiag.model.stack import (
    ENVIRONMENT,
    Cuda,
    Host,
    Mpi,
    Node,
    Setting,
    Stack,
    Ucx,
    describe_source,
    get_problem,
)
from ucxdiag.render.cells import group_by
from ucxdiag.render.findings import (
    format_verdict_line,
    render_findings_as_json,
    render_findings_as_text,
)
from ucxdiag.text import format_hostlist, format_size, printable, wrap

#: A label and its text. With no label it continues the row above; with no text it is left out.
Row: TypeAlias = tuple[str, str]

_MARGIN = 16
_SELF_CHECK_USERS = {"cache": "the guard, watch and notify_buffer", "transports": "watch's routes"}
_ORIGINS = {
    "mpi": "the one that MPI loads",
    "linker": "the first on the library path",
    "wheel": "from the libucx wheel",
    "nixl": "inside NIXL's wheel",
    None: "",
}
_STATES = {"unknown": "no effect", "invalid": "IGNORED", "fatal": "REJECTED"}


def render_checkups_as_text(checkups: Sequence[Checkup]) -> str:
    """Return a line for each group of hosts, then the details of the first, which is the worst."""
    worst = checkups[0]
    blocks = [_status_line(checkups)]
    if len(checkups) > 1:
        blocks += ["\n".join(_host_lines(checkups)), printable(f"== {_host_label(worst.host)} ==")]
    blocks.append(render_findings_as_text(worst.findings))
    if worst.host.name:
        blocks += ["\n".join(format_stack(worst.host)), "\n".join(format_settings(worst.host.ucx))]
    verdict = format_verdict_line(
        f"{worst.status.upper()}: {worst.summary}. No GPU buffer was sent."
    )
    step = wrap(f"Next: {worst.next_step}", keep_commands=True)
    blocks.append("\n".join([*wrap(verdict), *step]))
    return "\n\n".join(filter(None, blocks))


def render_checkups_as_json(checkups: Sequence[Checkup]) -> str:
    """Return every host's result as JSON. The top-level fields are those of the first and worst."""
    worst = checkups[0]
    reported = [checkup for checkup in checkups if checkup.host.name]
    hosts = [checkup.host for checkup in reported]
    return render_findings_as_json(
        worst.findings,
        status=worst.status,
        summary=worst.summary,
        emulated=any(host.cuda.emulated for host in hosts),
        stack=Stack(ucx=hosts[0].ucx, mpi=hosts[0].mpi, cuda=hosts[0].cuda, hosts=hosts),
        host_results=[
            {"name": checkup.host.name, "status": checkup.status, "findings": checkup.findings}
            for checkup in reported
        ],
    )


def _status_line(checkups: Sequence[Checkup]) -> str:
    """Return the line that a monitoring plugin prints, with performance data after the bar."""
    worst = checkups[0]
    alike = [checkup.host.name for checkup in checkups if checkup.summary == worst.summary]
    emulated = any(checkup.host.cuda.emulated for checkup in checkups)
    where = ", ".join(filter(None, [format_hostlist(alike), "emulated GPU" if emulated else None]))
    text = printable(f"{worst.summary} ({where})" if where else worst.summary).replace("|", r"\x7c")
    gpus = sum(len(checkup.host.cuda.gpus) for checkup in checkups)
    return f"{worst.status.upper()}: {text} | gpus={gpus}"


def _host_lines(checkups: Sequence[Checkup]) -> Iterator[str]:
    groups = group_by(
        checkups, lambda checkup: (checkup.status, checkup.summary, checkup.host.ucx.version)
    )
    for (status, summary, version), alike in groups.items():
        names = [_host_label(checkup.host) for checkup in alike]
        release = f" (UCX {version})" if version else ""
        yield from _format_row(status.upper(), f"{format_hostlist(names)}{release}: {summary}")


def _host_label(host: Host) -> str:
    return host.name or "missing hosts"


def format_stack(host: Host) -> list[str]:
    """Return the table of a host's libraries and devices, without its settings."""
    rows = [
        *_ucx_rows(host.ucx),
        *_mpi_rows(host.mpi),
        *_wheel_rows(host),
        *_cuda_rows(host.cuda),
        *_node_rows(host.node),
    ]
    rows += [("Python", ", ".join(host.modules)), ("System", host.system)]
    return [line for label, text in rows for line in _format_row(label, text)]


def format_settings(ucx: Ucx) -> Iterator[str]:
    """Yield the site's UCX settings by source, from the highest priority down."""
    if not ucx.version:
        return
    for source in [ENVIRONMENT, *reversed(ucx.config_files)]:
        settings = [setting for setting in ucx.settings if setting.source == source]
        place = printable(describe_source(source))
        yield f"Settings from {place}:" + ("" if settings else " none")
        for setting in settings:
            yield printable(f"  {setting.name}={setting.value}{_format_remarks(setting)}")


def _format_remarks(setting: Setting) -> str:
    remarks = []
    if setting.state != "effective":
        remarks.append(_STATES[setting.state])
    if setting.default is not None:
        remarks.append(f"default {setting.default or 'empty'}")
    if setting.shipped:
        remarks.append("comes with UCX")
    if setting.in_file and not setting.from_file:
        remarks.append("overrides a ucx.conf")
    return f"  ({'; '.join(remarks)})" if remarks else ""


def _ucx_rows(ucx: Ucx) -> Iterator[Row]:
    if not ucx.version:
        yield "UCX", _why_missing(ucx)
        return
    yield "UCX", ", ".join(filter(None, [ucx.version, _ORIGINS[ucx.origin]]))
    yield "", ucx.path or ""
    states = {True: "loads", False: "DOES NOT LOAD", None: "not checked"}
    yield (
        "  CUDA modules",
        f"libuct_cuda {states[ucx.cuda_transports]}, libucm_cuda {states[ucx.cuda_hooks]}",
    )
    yield "", ucx.cuda_problem or ""
    folders = (str(path.parent) for path in map(PurePath, ucx.libraries) if "_cuda" in path.name)
    yield from (("", folder) for folder in dict.fromkeys(folders))
    if ucx.self_check:
        yield "  Self-check", "needed, since this release is newer than ucxdiag knows"
    for interface, failure in ucx.self_check.items():
        outcome = f"FAILED, because {printable(failure)}" if failure else "passed"
        yield "", f"for {_SELF_CHECK_USERS[interface]}: {outcome}"


def _mpi_rows(mpi: Mpi) -> Iterator[Row]:
    if not mpi.vendor:
        yield "MPI", _why_missing(mpi)
        return
    support = {True: ", with UCX", False: ", WITHOUT UCX", None: ""}[mpi.has_ucx]
    yield "MPI", f"{mpi.vendor} {mpi.version}{support}{' built in' if mpi.ucx_built_in else ''}"
    yield "", mpi.path or ""
    yield "", mpi.mpiexec or ""


def _wheel_rows(host: Host) -> Iterator[Row]:
    if nixl := host.nixl:
        own = f"on its own UCX {nixl.ucx.version}" if nixl.ucx else "with no UCX of its own"
        yield "NIXL", nixl.problem or f"{nixl.version or ''} ({nixl.package}), {own}"
        for server in nixl.servers:
            for name, value in server.variables.items():
                yield (
                    "",
                    f"{server} may set {name}"
                    if value is None
                    else f"{server} sets {name}={value}",
                )
    for index, path in enumerate(host.python_ucx):
        yield "" if index else "UCX in wheels", path


def _cuda_rows(cuda: Cuda) -> Iterator[Row]:
    parts = [cuda.driver, cuda.version and f"for CUDA {cuda.version}"]
    if cuda.emulated:
        parts.append("emulated")
    yield "Driver", ", ".join(filter(None, parts)) or "none"
    yield "", cuda.path or ""
    if not cuda.gpus:
        yield "GPUs", _why_missing(cuda)
        return
    yield "CUDA runtime", cuda.runtime_path or "no libcudart that works with this driver"
    alike = Counter((gpu.name, gpu.memory_total) for gpu in cuda.gpus)
    for index, ((name, total), count) in enumerate(alike.items()):
        free = min(gpu.memory_free for gpu in cuda.gpus if gpu.name == name)
        memory = f"{total >> 20} MiB"
        if free:
            memory += f", at least {free >> 20} free" if count > 1 else f", {free >> 20} free"
        yield "" if index else "GPUs", f"{count} x {name}, {memory}"


def _node_rows(node: Node) -> Iterator[Row]:
    yield "RDMA devices", ", ".join(node.rdma_devices) or "none"
    idle = (f"{port} is {state}" for port, state in node.rdma_ports.items() if state != "ACTIVE")
    yield "", ", ".join(idle)
    dmabuf = "; the driver offers dma-buf" if node.dmabuf else ""
    yield "peermem", f"{node.peermem} is loaded" if node.peermem else f"not loaded{dmabuf}"
    yield "gdrdrv", "loaded" if node.gdrdrv else "not loaded"
    yield "memlock", "unlimited" if node.memlock is None else format_size(node.memlock)
    if not node.shm_writable:
        yield "/dev/shm", "missing or read-only"
    elif node.shm_total is None or node.shm_free is None:
        yield "/dev/shm", "unlimited"
    else:
        yield "/dev/shm", f"{node.shm_total >> 20} MiB, {node.shm_free >> 20} free"


def _why_missing(part: Ucx | Mpi | Cuda) -> str:
    """Return why a library is missing, without the remedy, which the findings give."""
    problem = get_problem(part)
    return problem.cause if problem else "none"


def _format_row(label: str, text: str) -> list[str]:
    return wrap(text, label.ljust(_MARGIN), " " * _MARGIN)
