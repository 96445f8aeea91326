"""The changes that may cure one fault, in the order in which to try them.

`matrix`, `try` and `doctor` share this order:

1. If the fault goes away on a bare stack, the smallest set of the site's settings that is to blame.
2. The cures that are known for its cause.
3. Each of the site's settings alone, since a bare stack can fail for a reason of its own.
4. Leaving out one component of MPI, one device or one transport.
5. The first two together with turning UCX's cache off, for a site that has two faults.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import NamedTuple

from ucxdiag.fix.suspects import Suspects
from ucxdiag.model.settings import CACHE_OFF, Change, find_test_aids
from ucxdiag.model.variables import chooses_interface

#: By finding id, what has cured that failure for others. Each adds a setting, because
#: the search itself takes settings away and leaves transports out.
REMEDIES: dict[str, list[Change]] = {
    "signal-handler-clash": [
        Change({"UCX_ERROR_SIGNALS": "SIGILL,SIGBUS,SIGFPE"}),
        Change({"UCX_ERROR_SIGNALS": ""}),
    ],
    "container-namespace": [Change({"UCX_POSIX_USE_PROC_LINK": "n"})],
    "ipc-cache-oom": [Change({"UCX_CUDA_IPC_CACHE": "n"})],
    "peer-memory-held": [Change({"UCX_CUDA_IPC_CACHE": "n"})],
    "ipc-stale-handle": [Change({"MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE": "disabled"})],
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


class Fault(NamedTuple):
    """A failure or a slow transfer, and the means to see whether a change takes it away."""

    #: Makes one run under a change, unless that has been done. It is a screening, not a proof.
    goes_away: Callable[[Change], Awaitable[bool]]
    #: The change that leaves a bare stack.
    bare: Change
    known_cures: Sequence[Change] = ()
    #: Leaving things out can cure a failure, but makes nothing faster.
    is_failure: bool = True
    #: False where the fault has shown a cause that no choice of device or transport changes.
    may_involve_network: bool = True
    allows_parallel_runs: bool = False


async def propose_changes(fault: Fault, suspects: Suspects) -> AsyncIterator[Change]:
    """Yield changes for a fault, the best first. Runs are made only as more are asked for.

    The fault went away under each, except that the known cures are offered untried.
    """
    known_cures = [cure for cure in fault.known_cures if not find_test_aids(cure.variables)]
    async for change in blame_settings(fault, suspects):
        yield change
    for cure in known_cures:
        can_shrink = len(cure.variables) > 1 and await fault.goes_away(cure)
        yield await _shrink(fault, cure) if can_shrink else cure

    names = [
        name
        for name in suspects.settings
        if fault.may_involve_network or not chooses_interface(name)
    ]
    stages = [suspects.list_repairs(names)]
    if fault.is_failure:
        stages.append(list(suspects.leave_out_mpi_components()))
    if fault.is_failure and fault.may_involve_network:
        stages.append(list(suspects.leave_out_ucx_parts()))
    for changes in stages:
        async for change in _screen(fault, changes):
            yield change

    if CACHE_OFF in known_cures:
        without_cache = fault._replace(goes_away=lambda change: fault.goes_away(change | CACHE_OFF))
        async for change in blame_settings(without_cache, suspects):
            yield change | CACHE_OFF
        others = [cure for cure in known_cures if "UCX_MEMTYPE_CACHE" not in cure.variables]
        async for change in _screen(without_cache, others):
            yield change | CACHE_OFF


async def blame_settings(fault: Fault, suspects: Suspects) -> AsyncIterator[Change]:
    """If a bare stack lacks the fault, yield the smallest repairs of the site's settings that do.

    One setting is usually the whole fault. Otherwise each of the set that is yielded is needed.
    """
    if not (fault.bare and await fault.goes_away(fault.bare)):
        return
    async for repair in _screen(fault, suspects.list_repairs(fault.bare.variables)):
        yield repair
    culprits = await _shrink(fault, fault.bare)
    for name in culprits.variables:
        milder = [culprits | repair for repair in suspects.list_repairs([name])]
        culprits = await anext(_screen(fault, milder), culprits)
    yield culprits


async def _shrink(fault: Fault, change: Change) -> Change:
    """Remove from a change, one at a time, the variables without which it still helps."""
    for name in change.variables:
        if (smaller := change.without(name)) and await fault.goes_away(smaller):
            change = smaller
    return change


async def _screen(fault: Fault, changes: list[Change]) -> AsyncIterator[Change]:
    """Yield, in order, those of the changes under which the fault goes away."""
    if fault.allows_parallel_runs:
        await asyncio.gather(*map(fault.goes_away, changes))
    for change in changes:
        if await fault.goes_away(change):
            yield change
