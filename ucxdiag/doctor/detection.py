"""Checks that UCX can tell GPU memory from host memory: its CUDA modules, hooks and cache."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.configuration import (
    advise_replacement,
    describe_origin,
    format_assignment,
    intended_value,
)
from ucxdiag.model import releases, tls
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Inventory, Ucx

#: Ways to allocate GPU memory, each with the releases that have a hook for it.
_HOOKS = {
    "through dlsym or a static cudart (Julia, CuPy, cuda-python)": releases.BistroCudaHooks,
    "with cudaMallocAsync": releases.MallocAsyncHook,
    "with cuMemMap (PyTorch's expandable segments)": releases.MemMapHook,
}
#: What an empty UCX_MEM_CUDA_HOOK_MODE splits into. It switches every CUDA hook off.
_EMPTY_HOOK_MODE = {""}
_ONLY_A_RISK = "That is a risk and not a verdict, since nothing was sent."


def check_cuda_support(inventory: Inventory) -> Iterator[Finding]:
    """Report a UCX whose CUDA transports do not load."""
    host = inventory.host
    # With no driver the modules cannot load, which is no fault of theirs.
    if host.cuda.gpus and host.ucx.cuda_transports is False:
        yield finding(
            "ucx-no-cuda",
            summary=f"UCX {host.ucx.version} has no working CUDA support. It takes every GPU "
            "buffer for host memory, and no cache setting helps.",
            evidence=filter(None, [host.ucx.cuda_problem, f"libucp is {host.ucx.path}"]),
            next_step=_advise_cuda_modules(host.ucx),
        )


def check_cuda_copy(inventory: Inventory) -> Iterator[Finding]:
    """Report a UCX_TLS that leaves out cuda_copy."""
    ucx = inventory.host.ucx
    setting = ucx.effective_setting("UCX_TLS")
    if not setting or tls.allows_cuda_copy(setting.value):
        return
    if "UCX_TLS" in inventory.start_up.cure:  # Adding to it would not even let UCX start.
        return
    lists_all = "all" in tls.bare_names(setting.value)
    if lists_all and not releases.TlsAllStandsAlone.holds_for(ucx.release):
        return
    repaired = tls.allow_gpu_transports(intended_value(setting))
    yield finding(
        "cuda-copy-missing",
        summary=f"{format_assignment(setting)} leaves out cuda_copy. Without it UCX cannot "
        "recognise or copy GPU memory, and no cache setting helps.",
        evidence=[describe_origin(setting)],
        next_step=advise_replacement(setting, "UCX_TLS", repaired)
        if repaired
        else "Remove the setting.",
    )


def check_hooks(inventory: Inventory) -> Iterator[Finding]:
    """Report CUDA hooks that do not load, or that cannot be put on this driver."""
    ucx = inventory.host.ucx
    if not (inventory.host.cuda.gpus and ucx.cuda_transports):
        return
    cache_is_on = _cache_is_on(ucx)
    if ucx.cuda_hooks is False:
        effect = (
            "Its memory type cache then hears of no allocation, and takes GPU buffers for host "
            "memory."
            if cache_is_on
            else "That does no harm while the memory type cache is off."
        )
        yield finding(
            "mem-hooks-unavailable",
            summary=f"UCX's CUDA hooks (libucm_cuda) do not load. {effect}",
            evidence=filter(None, [ucx.cuda_problem]),
            severity="critical" if cache_is_on else "info",
            layer="configuration",
            next_step=f"{_advise_cuda_modules(ucx)} Until then, keep UCX_MEMTYPE_CACHE=n set.",
        )
    elif ucx.cuda_hooks_install is False and cache_is_on and not _hook_modes(ucx):
        effect = "It then works without its caches, which is slower."
        if not releases.CacheNeedsEvents.holds_for(ucx.release):
            effect = "It may then take GPU buffers for host memory."
        yield finding(
            "mem-hooks-unavailable",
            summary=f"UCX {ucx.version} cannot put its hooks on this CUDA driver. {effect}",
            evidence=[f"libcuda is {inventory.host.cuda.path}"],
            next_step="Load a newer UCX. `UCX_MEM_LOG_LEVEL=diag ucx_info -d` shows the cause.",
        )


def check_risky_settings(inventory: Inventory) -> Iterator[Finding]:
    """Warn of settings that weaken the hooks while the memory type cache is on."""
    ucx = inventory.host.ucx
    if not _cache_is_on(ucx):
        return
    # Each risky setting, with the words for which allocations it makes UCX miss.
    missed = {
        name: "every" for name in ("UCX_MEM_EVENTS", "UCX_MEM_CUDA_RELOC") if ucx.turns_off(name)
    }
    modes = _hook_modes(ucx)
    if modes and "bistro" not in modes and modes != _EMPTY_HOOK_MODE:
        unseen_by_reloc = "a dlsym, CuPy or static-cudart"
        missed["UCX_MEM_CUDA_HOOK_MODE"] = unseen_by_reloc if "reloc" in modes else "every"
    for setting in ucx.settings:
        if setting.name in missed:
            yield finding(
                "setting-risky",
                summary=f"With {format_assignment(setting)}, UCX {ucx.version} is likely to take "
                f"{missed[setting.name]} GPU allocation for host memory. {_ONLY_A_RISK}",
                evidence=[describe_origin(setting), "the memory type cache is on"],
            )


def check_risky_release(inventory: Inventory) -> Iterator[Finding]:
    """Note the common allocators for which this release has no hook."""
    ucx = inventory.host.ucx
    missed = [how for how, hook in _HOOKS.items() if not hook.holds_for(ucx.release)]
    if missed and ucx.cuda_transports and _cache_is_on(ucx):
        yield finding(
            "version-risky",
            summary=f"UCX {ucx.version} has no hook for memory allocated {', or '.join(missed)}, "
            f"and may take it for host memory. {_ONLY_A_RISK}",
        )


def _cache_is_on(ucx: Ucx) -> bool:
    no_events = ucx.turns_off("UCX_MEM_EVENTS") or _hook_modes(ucx) == _EMPTY_HOOK_MODE
    if no_events and releases.CacheNeedsEvents.holds_for(ucx.release):
        return False
    return not ucx.turns_off("UCX_MEMTYPE_CACHE")


def _hook_modes(ucx: Ucx) -> set[str]:
    setting = ucx.effective_setting("UCX_MEM_CUDA_HOOK_MODE")
    return set(setting.value.lower().split(",")) if setting else set()


def _advise_cuda_modules(ucx: Ucx) -> str:
    return ucx.cuda_remedy or (
        "Load a complete UCX that was built `--with-cuda` (EasyBuild: the UCX-CUDA module), or "
        "point UCX_MODULE_DIR at its CUDA modules."
    )
