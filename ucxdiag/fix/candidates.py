"""The changes that are worth trying, in order of preference."""

import re
from collections.abc import Iterable, Iterator

from ucxdiag.model.settings import CACHE_OFF, Variables
from ucxdiag.model.stack import Setting
from ucxdiag.model.tls import allowing

#: What has cured each kind of failure for others. A UCX_TLS here replaces the site's.
REMEDIES: dict[str, tuple[Variables, ...]] = {
    "signal-handler-clash": (
        {"UCX_ERROR_SIGNALS": "SIGILL,SIGBUS,SIGFPE"},
        {"UCX_ERROR_SIGNALS": ""},
    ),
    "transport-unavailable": ({"UCX_NET_DEVICES": None}, {"UCX_TLS": None}),
    "container-namespace": ({"UCX_POSIX_USE_PROC_LINK": "n"}, {"UCX_TLS": "^cma"}),
    "ipc-cache-oom": ({"UCX_CUDA_IPC_CACHE": "n"},),
    "ipc-stale-handle": ({"MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE": "disabled"},),
    "async-vmm-ipc": ({"UCX_TLS": "^cuda_ipc"},),
    "cuda-ipc-hang": ({"UCX_TLS": "^cuda_ipc"},),
    "gdr-copy-pin": ({"UCX_TLS": "^gdr_copy"},),
    "managed-memory": ({"UCX_CUDA_COPY_DMABUF": "no"},),
    "gpudirect-reg-failed": ({"UCX_CUDA_COPY_DMABUF": "no"}, {"UCX_IB_GPU_DIRECT_RDMA": "no"}),
    # UCX reads through CUDA IPC only where it finds NVLink.
    "slow-path": ({"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"},),
    "stale-rcache": ({"UCX_RCACHE_ENABLE": "n"},),
    # Packagers ship Open MPI with its own GPU support switched off.
    "mpi-not-cuda-aware": ({"OMPI_MCA_opal_cuda_support": "true"},),
    "pml-ucx-not-selected": ({"OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"},),
}
#: Settings that decide how memory is recognised, registered or moved.
_BEARS_ON_TRANSFERS = re.compile(
    r"UCX_(TLS|MODULES|MEMTYPE_\w+|MEM_(?!LOG_)\w+|(CUDA|GDR|RNDV|RCACHE)_\w+"
    r"|PROTO_ENABLE|ZCOPY_THRESH|MAX_RNDV_RAILS|IB_GPU_DIRECT_RDMA)"
)


def candidates(
    singles: Iterable[Variables], undone: Variables, base: Variables
) -> Iterator[Variables]:
    """Each on top of `base`: nothing, the smallest of `singles`, and then two faults' cures.

    `undone` takes back all of the site's settings, since two harmful ones hide each other.
    """
    singles = list(singles)
    changes = [{}, *sorted(singles, key=len), undone]
    if CACHE_OFF in singles:
        others = (one for one in singles if not one.keys() & {*CACHE_OFF, "UCX_MEM_EVENTS"})
        changes += [{**one, **CACHE_OFF} for one in [*others, undone]]
    return filter(None, ({**base, **change} for change in changes))


def bears_on_transfers(setting: Setting) -> bool:
    return bool(_BEARS_ON_TRANSFERS.fullmatch(setting.name)) or setting.state == "fatal"


def is_read(setting: Setting) -> bool:
    return setting.state in ("effective", "fatal")


def dropped(setting: Setting) -> Variables:
    """What taking it away, and nothing else, amounts to. No unset can do that to a file's line."""
    if not setting.from_file:
        return {setting.name: None}
    return {setting.name: setting.default if setting.underneath is None else setting.underneath}


def overruled(setting: Setting) -> Variables | None:
    """UCX's default, where a ucx.conf beneath the setting would give something else."""
    hidden = setting.underneath not in (None, setting.default) and setting.default is not None
    return {setting.name: setting.default} if hidden else None


def repaired(setting: Setting, transport: str = "cuda_copy") -> Variables | None:
    """A UCX_TLS that lacks a CUDA transport, with that one added."""
    if setting.name != "UCX_TLS" or not is_read(setting):
        return None
    value = allowing(setting.value, transport)
    if value is None:
        return {setting.name: "all" if setting.in_file else None}
    return None if value == setting.value else {setting.name: value}


def repairs(settings: Iterable[Setting]) -> list[Variables]:
    """Each of the site's settings mended, and taken away."""
    audited = filter(bears_on_transfers, settings)
    ways = ((repaired(one), dropped(one), overruled(one)) for one in audited)
    return [change for changes in ways for change in changes if change]


def together(changes: Iterable[Variables]) -> Variables:
    """Of two values for one variable, the earlier wins."""
    merged: Variables = {}
    for change in changes:
        merged |= {name: value for name, value in change.items() if name not in merged}
    return merged
