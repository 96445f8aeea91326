"""The changes that are worth trying, in order of preference among those of one size."""

from collections.abc import Iterable, Mapping, Sequence

from ucxdiag.fix.audit import bears_on_transfers, dropped, repaired
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import CACHE_OFF, COMBINATIONS, Change
from ucxdiag.model.stack import Setting

#: Causes that look alike in a log: the CPU touched GPU memory.
LOOKALIKES = ("memtype-misdetect", "ucx-no-cuda", "cuda-copy-missing", "mpi-not-cuda-aware")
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
    "mpi-not-cuda-aware": ({"OMPI_MCA_opal_cuda_support": "true"},),
    "pml-ucx-not-selected": ({"OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"},),
}


def matrix(varied: Sequence[Change]) -> list[Change]:
    """What every program is run under."""
    return [*map(dict, COMBINATIONS), *varied]


def first_round(
    site: Mapping[str, Setting], varied: Sequence[Change], readings: Iterable[Finding]
) -> list[Change]:
    """Undoing a harmful setting comes first, since it leaves fewer settings than adding one."""
    remedies = [remedy for reading in readings for remedy in REMEDIES.get(reading.id, ())]
    remedies = [
        one for one in remedies if all(one[name] is not None or name in site for name in one)
    ]
    return [*repairs(site), dict(CACHE_OFF), *varied, *remedies, *matrix([])]


def second_round(
    site: Mapping[str, Setting], varied: Sequence[Change], readings: Iterable[Finding]
) -> list[Change]:
    """For two faults at once: each repair, or all of them, or the user's change, with a cure."""
    each = repairs(site)
    if "UCX_TLS" not in site and any(reading.id in LOOKALIKES for reading in readings):
        # Another host's login scripts may set one that cannot be seen from here.
        each.append({"UCX_TLS": None})
    together = {name: value for repair in reversed(each) for name, value in repair.items()}
    return [*each, together, *({**change, **CACHE_OFF} for change in [*each, together, *varied])]


def repairs(site: Mapping[str, Setting]) -> list[Change]:
    """Each of the site's settings mended or taken away."""
    audited = filter(bears_on_transfers, site.values())
    return [change for one in audited for change in (repaired(one), dropped(one)) if change]
