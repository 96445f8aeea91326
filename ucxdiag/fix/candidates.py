"""The changes that are worth trying, in order of preference."""

import re
from collections.abc import Iterable, Iterator

from ucxdiag.model.settings import CACHE_OFF, Change
from ucxdiag.model.stack import Setting
from ucxdiag.model.tls import allows_cuda_copy, with_cuda_copy

#: What has cured each kind of failure for others. A UCX_TLS here replaces the site's.
REMEDIES: dict[str, tuple[Change, ...]] = {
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


def candidates(singles: Iterable[Change], undone: Change, base: Change) -> Iterator[Change]:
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


def dropped(setting: Setting) -> Change:
    """No unset undoes a ucx.conf; only naming the default does."""
    return {setting.name: setting.default if setting.in_file else None}


def repaired(setting: Setting) -> Change | None:
    """The smallest repair of a setting that is known to need one."""
    if setting.name != "UCX_TLS" or not is_read(setting) or allows_cuda_copy(setting.value):
        return None
    value = with_cuda_copy(setting.value)
    return dropped(setting) if value is None else {setting.name: value}


def repairs(settings: Iterable[Setting]) -> list[Change]:
    """Each of the site's settings mended, and taken away."""
    audited = filter(bears_on_transfers, settings)
    return [change for one in audited for change in (repaired(one), dropped(one)) if change]


def together(changes: Iterable[Change]) -> Change:
    """Of two values for one variable, the earlier wins."""
    merged: Change = {}
    for change in changes:
        merged |= {name: value for name, value in change.items() if name not in merged}
    return merged
