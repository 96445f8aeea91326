"""What stands between this UCX and recognising GPU memory."""

from collections.abc import Iterator

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.diagnosis.configuration import assignment, instruction, intended_value, whereabouts
from ucxdiag.model import tls
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Inventory, Ucx

#: The first release with a hook for each kind of allocation.
_HOOKED_FROM = {
    "through dlsym or a static cudart (Julia, CuPy, cuda-python)": (1, 11),
    "with cudaMallocAsync": (1, 14),
    "with cuMemMap (PyTorch's expandable segments)": (1, 18),
}
_A_RISK = "That is a risk and not a verdict, since nothing was sent."


def cuda_support(inventory: Inventory) -> Iterator[Finding]:
    host = inventory.host
    # With no driver the modules cannot load, which is no fault of theirs.
    if host.cuda.gpus and host.ucx.cuda_transports is False:
        yield finding(
            "ucx-no-cuda",
            summary=f"UCX {host.ucx.version} has no working CUDA support. It takes every GPU "
            "buffer for host memory, and no cache setting helps.",
            evidence=filter(None, [host.ucx.cuda_problem, f"libucp is {host.ucx.path}"]),
            next_step=_how_to_get_module(host.ucx),
        )


def cuda_copy(inventory: Inventory) -> Iterator[Finding]:
    ucx = inventory.host.ucx
    setting = ucx.in_force("UCX_TLS")
    if not setting or tls.allows_cuda_copy(setting.value):
        return
    # Before 1.11, `all` may stand anywhere in the list.
    if ucx.release < (1, 11) and "all" in tls.bare_names(setting.value):
        return
    repaired = tls.with_cuda_copy(intended_value(setting))
    yield finding(
        "cuda-copy-missing",
        summary=f"{assignment(setting)} leaves out cuda_copy. Without it UCX cannot recognise "
        "or copy GPU memory, and no cache setting helps.",
        evidence=[whereabouts(setting)],
        next_step=instruction(setting, "UCX_TLS", repaired) if repaired else "Remove the setting.",
    )


def hooks(inventory: Inventory) -> Iterator[Finding]:
    ucx = inventory.host.ucx
    if not (inventory.host.cuda.gpus and ucx.cuda_transports):
        return
    cached = _cache_is_on(ucx)
    if ucx.cuda_hooks is False:
        effect = (
            "Its memory type cache then hears of no allocation, and takes GPU buffers for host "
            "memory."
            if cached
            else "That does no harm while the memory type cache is off."
        )
        yield finding(
            "mem-hooks-unavailable",
            summary=f"UCX's CUDA hooks (libucm_cuda) do not load. {effect}",
            evidence=filter(None, [ucx.cuda_problem]),
            severity="critical" if cached else "info",
            layer="configuration",
            next_step=f"{_how_to_get_module(ucx)} Until then, keep UCX_MEMTYPE_CACHE=n set.",
        )
    elif ucx.cuda_hooks_install is False and cached and not _hook_mode(ucx):
        effect = "It then works without its caches, which is slower."
        if ucx.release < (1, 12):
            effect = "It may then take GPU buffers for host memory."
        yield finding(
            "mem-hooks-unavailable",
            summary=f"UCX {ucx.version} cannot put its hooks on this CUDA driver. {effect}",
            evidence=[f"libcuda is {inventory.host.cuda.path}"],
            next_step="Load a newer UCX. `UCX_MEM_LOG_LEVEL=diag ucx_info -d` shows the cause.",
        )


def risky_settings(inventory: Inventory) -> Iterator[Finding]:
    ucx = inventory.host.ucx
    if not _cache_is_on(ucx):
        return
    missed = {name: "every" for name in ("UCX_MEM_EVENTS", "UCX_MEM_CUDA_RELOC") if _off(ucx, name)}
    modes = _hook_mode(ucx)
    if modes and "bistro" not in modes and modes != {""}:
        looked_up = "a dlsym, CuPy or static-cudart"
        missed["UCX_MEM_CUDA_HOOK_MODE"] = looked_up if "reloc" in modes else "every"
    for setting in ucx.settings:
        if setting.name in missed:
            yield finding(
                "setting-risky",
                summary=f"With {assignment(setting)}, UCX {ucx.version} is likely to take "
                f"{missed[setting.name]} GPU allocation for host memory. {_A_RISK}",
                evidence=[whereabouts(setting), "the memory type cache is on"],
            )


def risky_release(inventory: Inventory) -> Iterator[Finding]:
    ucx = inventory.host.ucx
    missed = [how for how, release in _HOOKED_FROM.items() if ucx.release < release]
    if missed and ucx.cuda_transports and _cache_is_on(ucx):
        yield finding(
            "version-risky",
            summary=f"UCX {ucx.version} has no hook for memory allocated {', or '.join(missed)}, "
            f"and may take it for host memory. {_A_RISK}",
        )


def _cache_is_on(ucx: Ucx) -> bool:
    """From 1.12, UCX does without the cache when it can get no events. Earlier it stays, empty."""
    no_events = _off(ucx, "UCX_MEM_EVENTS") or _hook_mode(ucx) == {""}
    return not (_off(ucx, "UCX_MEMTYPE_CACHE") or (no_events and ucx.release >= (1, 12)))


def _off(ucx: Ucx, name: str) -> bool:
    setting = ucx.in_force(name)
    return setting is not None and setting.value.lower() in ("n", "no", "0", "off")


def _hook_mode(ucx: Ucx) -> set[str]:
    setting = ucx.in_force("UCX_MEM_CUDA_HOOK_MODE")
    return set(setting.value.lower().split(",")) if setting else set()


def _how_to_get_module(ucx: Ucx) -> str:
    problem = ucx.cuda_problem or ""
    if problem.startswith("UCX_MODULES="):
        return "Remove UCX_MODULES, or let it allow cuda."
    if "cannot open shared object" in problem:
        return "Put the missing library on LD_LIBRARY_PATH, by loading the CUDA module that has it."
    return (
        "Load a complete UCX that was built `--with-cuda` (EasyBuild: the UCX-CUDA module), or "
        "point UCX_MODULE_DIR at its CUDA modules."
    )
