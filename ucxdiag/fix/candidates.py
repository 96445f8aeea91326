"""The changes that are worth trying as a fix, and the order in which to try them."""

import re
from collections.abc import Iterable, Iterator

from ucxdiag.model.settings import CACHE_OFF, EVENTS_OFF, Change, Variables
from ucxdiag.model.stack import Setting
from ucxdiag.model.tls import allow_transport

#: By finding id, what has cured that failure for others. A UCX_TLS here replaces the site's.
REMEDIES: dict[str, list[Change]] = {
    "signal-handler-clash": [
        Change({"UCX_ERROR_SIGNALS": "SIGILL,SIGBUS,SIGFPE"}),
        Change({"UCX_ERROR_SIGNALS": ""}),
    ],
    "transport-unavailable": [Change({"UCX_NET_DEVICES": None}), Change({"UCX_TLS": None})],
    "container-namespace": [Change({"UCX_POSIX_USE_PROC_LINK": "n"}), Change({"UCX_TLS": "^cma"})],
    "ipc-cache-oom": [Change({"UCX_CUDA_IPC_CACHE": "n"})],
    "ipc-stale-handle": [Change({"MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE": "disabled"})],
    "async-vmm-ipc": [Change({"UCX_TLS": "^cuda_ipc"})],
    "cuda-ipc-hang": [Change({"UCX_TLS": "^cuda_ipc"})],
    "gdr-copy-pin": [Change({"UCX_TLS": "^gdr_copy"})],
    "managed-memory": [Change({"UCX_CUDA_COPY_DMABUF": "no"})],
    "gpudirect-reg-failed": [
        Change({"UCX_CUDA_COPY_DMABUF": "no"}),
        Change({"UCX_IB_GPU_DIRECT_RDMA": "no"}),
    ],
    # By default, UCX reads through CUDA IPC only where it finds NVLink.
    "slow-path": [Change({"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"})],
    "stale-rcache": [Change({"UCX_RCACHE_ENABLE": "n"})],
    # Packagers ship Open MPI with its own GPU support switched off.
    "mpi-not-cuda-aware": [Change({"OMPI_MCA_opal_cuda_support": "true"})],
    "pml-ucx-not-selected": [
        Change({"OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"})
    ],
}
#: Settings that decide how memory is recognised, registered or moved.
_AFFECTS_TRANSFERS = re.compile(
    r"UCX_(TLS|MODULES|MEMTYPE_\w+|MEM_(?!LOG_)\w+|(CUDA|GDR|RNDV|RCACHE)_\w+"
    r"|PROTO_ENABLE|ZCOPY_THRESH|MAX_RNDV_RAILS|IB_GPU_DIRECT_RDMA)"
)


def order_candidates(cures: list[Change], undo_all: Change, base: Change) -> Iterator[Change]:
    """Yield the changes to try, the smallest first, each on top of `base`.

    After each of the `cures` alone comes `undo_all`, which takes back all the site's settings,
    because two harmful ones hide each other. Last, for a site that has two faults, each cure is
    combined with turning the cache off.
    """
    changes = [Change(), *sorted(cures, key=lambda cure: len(cure.variables)), undo_all]
    if CACHE_OFF in cures:
        switches = (CACHE_OFF | EVENTS_OFF).variables.keys()
        others = [cure for cure in cures if switches.isdisjoint(cure.variables)]
        changes += [change | CACHE_OFF for change in [*others, undo_all]]
    return filter(None, (base | change for change in changes))


def is_suspect(setting: Setting) -> bool:
    """Whether a setting is the site's or the user's own, and could break or slow a transfer.

    The tuning that UCX itself ships for some processors is part of UCX, and is never suspected.
    """
    matters = bool(_AFFECTS_TRANSFERS.fullmatch(setting.name)) or setting.state == "fatal"
    return matters and not setting.shipped


def has_effect(setting: Setting) -> bool:
    """Whether UCX acts on a setting, be it by obeying it or by refusing to start."""
    return setting.state in ("effective", "fatal")


def remove_setting(setting: Setting) -> Change:
    """Return the change that has the effect of deleting a setting, and no other.

    Unsetting a variable cannot undo a line of a ucx.conf, so the variable is instead given the
    value that it would have without that line.
    """
    if not setting.from_file:
        return Change({setting.name: None})
    value = setting.default if setting.underneath is None else setting.underneath
    return Change({setting.name: value})


def reset_to_default(setting: Setting) -> Change:
    """Return the change that forces UCX's default, if removal would expose a ucx.conf's value."""
    if setting.default is None or setting.underneath in (None, setting.default):
        return Change()
    return Change({setting.name: setting.default})


def add_transport(setting: Setting, transport: str = "cuda_copy") -> Change:
    """Return the change that adds a CUDA transport to a UCX_TLS. It is empty if there is none."""
    if setting.name != "UCX_TLS" or not has_effect(setting):
        return Change()
    value = allow_transport(setting.value, transport)
    if value is None:
        return Change({setting.name: "all" if setting.in_file else None})
    return Change() if value == setting.value else Change({setting.name: value})


def list_repairs(settings: Iterable[Setting]) -> list[Change]:
    """Return each way to correct or remove each suspect setting, the mildest way first."""
    return [
        change
        for setting in filter(is_suspect, settings)
        for change in (add_transport(setting), remove_setting(setting), reset_to_default(setting))
        if change
    ]


def combine_changes(changes: Iterable[Change]) -> Change:
    """Return one change with the variables of all. Of two values for a variable, the first wins."""
    variables: Variables = {}
    for change in changes:
        for name, value in change.variables.items():
            variables.setdefault(name, value)
    return Change(variables)
