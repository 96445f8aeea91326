"""The checks. A new one is one function and one entry in CHECKS.

A warning may drain a node. What is normal somewhere, or only might matter, is `info`.
"""

import re
from collections.abc import Iterator
from pathlib import PurePath

from msgspec.structs import replace

from ucxdiag.doctor import network
from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.configuration import (
    assignment,
    check_settings,
    instruction,
    intended_value,
    whereabouts,
)
from ucxdiag.findings.gpus import check_gpus
from ucxdiag.findings.libraries import check_libraries
from ucxdiag.findings.obstacles import why_mpi_lacks_ucx
from ucxdiag.model import tls
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Inventory, Problem, Ucx, problem_of
from ucxdiag.text import some

_PYTHON_LAYERS = ("ucxx", "ucp")
#: The first release with a hook for each kind of allocation.
_HOOKED_FROM = {
    "through dlsym or a static cudart (Julia, CuPy, cuda-python)": (1, 11),
    "with cudaMallocAsync": (1, 14),
    "with cuMemMap (PyTorch's expandable segments)": (1, 18),
}
_A_RISK = "That is a risk and not a verdict, since nothing was sent."
#: UCX's queues take a few megabytes for each rank.
_SHM_NEEDED, _SHM_COMFORTABLE = 32 << 20, 256 << 20


def missing_parts(inventory: Inventory) -> Iterator[Finding]:
    host = inventory.host
    mpi = host.mpi
    problems = [None if host.cuda.gpus else problem_of(host.cuda), problem_of(host.ucx)]
    # A Dask site may well have no MPI, but one that is there has to load.
    optional = host.nixl or any(layer in host.modules for layer in _PYTHON_LAYERS)
    if (problem := problem_of(mpi)) and not (problem.absent and optional):
        if problem.absent and host.ucx.path:
            alone = "Where there is to be no MPI, `ucxdiag matrix` tests UCX alone"
            problem = replace(problem, remedy=f"{problem.remedy}. {alone}")
        problems.append(problem)
    if mpi.ucx_problem:
        cause = f"{mpi.vendor} {mpi.version} cannot use UCX: {mpi.ucx_problem}"
        problems.append(Problem(cause, "Load the UCX that it was built with"))
    elif why := why_mpi_lacks_ucx(host):
        remedy = "`ucxdiag matrix` still tests it as users get it. To test UCX, load another MPI"
        problems.append(Problem(why, remedy))
    if host.nixl and host.nixl.problem:
        remedy = "Install the NIXL wheel for this CUDA version, or remove it"
        problems.append(Problem(f"NIXL cannot be used: {host.nixl.problem}", remedy))
    for problem in filter(None, problems):
        step = f"{problem.remedy}."
        yield finding("stack-incomplete", summary=problem.cause_sentence, next_step=step, layer="")


def mixed_copies(inventory: Inventory) -> Iterator[Finding]:
    ucx = inventory.host.ucx
    core = [path for path in ucx.libraries if "_" not in PurePath(path).name]
    if len({PurePath(path).parent for path in core}) > 1:
        yield finding(
            "ucx-version-mix",
            summary="UCX's own libraries come from more than one installation.",
            evidence=core,
            next_step="Keep one complete UCX on LD_LIBRARY_PATH, and set UCX_MODULE_DIR to match.",
        )
    elif ucx.other_copies:
        yield finding(
            "ucx-version-mix",
            summary="More than one copy of UCX is on the library path. Programs may differ in "
            "which one they load, or mix the two.",
            evidence=[f"loaded: {ucx.path}", *(f"also: {path}" for path in ucx.other_copies)],
            severity="warning",
            next_step="Unload the other UCX module, or take its directory off LD_LIBRARY_PATH.",
        )


def wheels(inventory: Inventory) -> Iterator[Finding]:
    ucx = inventory.host.ucx
    if ucx.origin == "wheel":
        yield finding(
            "ucx-version-mix",
            summary="The libucx wheel is standing in for the site's UCX, which is not on the "
            "library path. It has no InfiniBand support, and says nothing about what jobs use.",
            evidence=[f"loaded: {ucx.path}"],
            severity="warning",
            next_step="Load the site's UCX module.",
        )
    elif ucx.wheel_copy and ucx.path:
        yield finding(
            "ucx-version-mix",
            summary="A libucx wheel is installed too. UCXX and ucx-py load it instead of the "
            "site's UCX, unless they are told not to.",
            evidence=[f"site: {ucx.path}", f"wheel: {ucx.wheel_copy}"],
            severity="info",
            next_step="For the site's, `export RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY=true`.",
        )


def two_in_one_process(inventory: Inventory) -> Iterator[Finding]:
    """Copies of one name stand in for each other, but a wheel's renamed one loads beside them."""
    host = inventory.host
    renamed = {
        _project(folder): path
        for path, folder in host.python_ucx.items()
        if PurePath(path).name.startswith("libucp-")
    }
    if host.nixl and host.nixl.ucx and host.nixl.ucx.path:  # Of its builds, only this one loads.
        renamed["nixl"] = host.nixl.ucx.path
    users = {}
    if host.mpi.has_ucx:
        users["mpi4py"] = host.ucx.path if host.ucx.origin == "mpi" else host.mpi.path
    elif layers := [layer for layer in _PYTHON_LAYERS if layer in host.modules]:
        users[layers[0]] = host.ucx.wheel_copy or host.ucx.path
    copies = {path: user for user, path in {**users, **renamed}.items() if path}
    if len(copies) > 1:
        yield finding(
            "ucx-version-mix",
            summary=f"A Python process that imports more than one of {some(copies.values())} gets "
            "two copies of UCX. Both hook the same calls, and it may hang or crash.",
            evidence=[f"{user}: {path}" for path, user in copies.items()],
            severity="warning",
            next_step="Keep them in separate processes, or build them all against one UCX. "
            "`ucxdiag imports` tries them together.",
        )


def _project(folder: str) -> str:
    """`nixl` for `nixl_cu12.libs`."""
    return re.sub(r"(_cu\d+)?(\..*)?$", "", folder.lstrip("."), count=1)


def launcher(inventory: Inventory) -> Iterator[Finding]:
    mpi = inventory.host.mpi
    if mpi.vendor and not mpi.mpiexec:
        yield finding(
            "stack-incomplete",
            summary=f"No mpiexec that belongs to {mpi.vendor} {mpi.version} was found. Another "
            "MPI's would start ranks that cannot see each other.",
            severity="info",
            next_step="Put this MPI's bin directory on PATH, unless jobs use srun alone.",
        )


def indirect_ucx(inventory: Inventory) -> Iterator[Finding]:
    host = inventory.host
    if host.mpi.vendor not in (None, "Open MPI") and host.mpi.has_ucx is None and host.ucx.path:
        yield finding(
            "mpi-without-ucx",
            summary=f"{host.mpi.vendor} is not linked to UCX. It uses the one below only if it "
            "picks libfabric's mlx or ucx provider.",
            severity="info",
            next_step="`ucxdiag matrix` shows which path it takes.",
        )


def skipped_sections(inventory: Inventory) -> Iterator[Finding]:
    """UCX's own ucx.conf ends inside a section for one CPU, which swallows appended lines."""
    ucx = inventory.host.ucx
    for setting in inventory.skipped_settings:
        ours = setting.name.startswith(("UCX_MEM", "UCX_TLS", "UCX_NET_DEVICES"))
        if ours and setting.shipped and not ucx.in_force(setting.name):
            yield finding(
                "env-var-unused",
                summary=f"{assignment(setting)} is ignored: it is in a section of "
                f"{setting.source} that is for other hardware.",
                severity="info",
                next_step="If it is meant for every host, put a line such as [site] above it.",
            )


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
    repaired = tls.allowing(intended_value(setting), "cuda_copy")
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
    missed = {
        name: "every" for name in ("UCX_MEM_EVENTS", "UCX_MEM_CUDA_RELOC") if ucx.turns_off(name)
    }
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
    no_events = ucx.turns_off("UCX_MEM_EVENTS") or _hook_mode(ucx) == {""}
    return not (ucx.turns_off("UCX_MEMTYPE_CACHE") or (no_events and ucx.release >= (1, 12)))


def _hook_mode(ucx: Ucx) -> set[str]:
    setting = ucx.in_force("UCX_MEM_CUDA_HOOK_MODE")
    return set(setting.value.lower().split(",")) if setting else set()


def _how_to_get_module(ucx: Ucx) -> str:
    return ucx.cuda_remedy or (
        "Load a complete UCX that was built `--with-cuda` (EasyBuild: the UCX-CUDA module), or "
        "point UCX_MODULE_DIR at its CUDA modules."
    )


def shared_memory(inventory: Inventory) -> Iterator[Finding]:
    node = inventory.host.node
    if not node.shm_writable:
        summary = "/dev/shm is missing or cannot be written to."
        yield finding("shm-too-small", summary=summary, severity="warning")
    elif node.shm_free is not None and node.shm_free < _SHM_COMFORTABLE:
        yield finding(
            "shm-too-small",
            summary=f"/dev/shm has only {node.shm_free >> 20} MiB free. UCX needs a few MiB of "
            "it for each rank.",
            severity="warning" if node.shm_free < _SHM_NEEDED else "info",
        )


CHECKS = (
    missing_parts,
    cuda_support,
    check_settings,
    cuda_copy,
    hooks,
    risky_settings,
    mixed_copies,
    wheels,
    two_in_one_process,
    launcher,
    indirect_ucx,
    check_libraries,
    check_gpus,
    network.network_devices,
    network.ports,
    network.memlock,
    network.gpudirect,
    shared_memory,
    skipped_sections,
    risky_release,
)
