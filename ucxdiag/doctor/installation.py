"""Checks that the host has each library it needs, and only one copy of UCX."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from msgspec.structs import replace

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.obstacles import why_mpi_lacks_ucx
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Inventory, Problem, get_problem
from ucxdiag.text import join_names

#: The modules of UCXX and ucx-py.
_PYTHON_BINDINGS = ("ucxx", "ucp")


def check_missing_parts(inventory: Inventory) -> Iterator[Finding]:
    """Report each of CUDA, UCX, MPI and NIXL that is needed but missing or broken."""
    host = inventory.host
    mpi = host.mpi
    problems = [None if host.cuda.gpus else get_problem(host.cuda)]
    # This comes before a missing UCX, because a NIXL that works would bring its own.
    if host.nixl and host.nixl.problem:
        remedy = "Install a current NIXL wheel for this CUDA version, or remove it"
        problems.append(Problem(f"NIXL cannot be used: {host.nixl.problem}", remedy))
    problems.append(get_problem(host.ucx))
    # A Dask site may well have no MPI, but one that is there has to load.
    mpi_is_optional = host.nixl or any(module in host.modules for module in _PYTHON_BINDINGS)
    if (problem := get_problem(mpi)) and not (problem.absent and mpi_is_optional):
        if problem.absent and host.ucx.path:
            without_mpi = "Where there is to be no MPI, `ucxdiag matrix` tests UCX alone"
            problem = replace(problem, remedy=f"{problem.remedy}. {without_mpi}")
        problems.append(problem)
    if mpi.ucx_problem:
        cause = f"{mpi.vendor} {mpi.version} cannot use UCX: {mpi.ucx_problem}"
        problems.append(Problem(cause, "Load the UCX that it was built with"))
    elif why := why_mpi_lacks_ucx(host):
        remedy = (
            "`ucxdiag matrix` still tests it on its default path. To test UCX, load another MPI"
        )
        problems.append(Problem(why, remedy))
    for problem in filter(None, problems):
        step = f"{problem.remedy}."
        yield finding("stack-incomplete", summary=problem.cause_sentence, next_step=step, layer="")


def check_mixed_copies(inventory: Inventory) -> Iterator[Finding]:
    """Report a UCX whose libraries come from several places, or a second UCX on the path."""
    ucx = inventory.host.ucx
    # A module has an underscore in its name, as libuct_cuda has, and may well be elsewhere.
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


def check_libucx_wheel(inventory: Inventory) -> Iterator[Finding]:
    """Report a libucx wheel that would be loaded instead of the site's UCX."""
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


def check_copies_in_one_process(inventory: Inventory) -> Iterator[Finding]:
    """Warn where one Python process could load two copies of UCX.

    The linker loads only one library of each name, but a copy that a wheel has renamed loads
    beside it.
    """
    host = inventory.host
    renamed = {
        _package_name(folder): path
        for path, folder in host.python_ucx.items()
        if PurePath(path).name.startswith("libucp-")
    }
    if host.nixl and host.nixl.ucx and host.nixl.ucx.path:
        # NIXL has a build for each CUDA version, and only this one loads.
        renamed["nixl"] = host.nixl.ucx.path
    not_renamed = {}
    if host.mpi.has_ucx:
        not_renamed["mpi4py"] = host.ucx.path if host.ucx.origin == "mpi" else host.mpi.path
    elif bindings := [module for module in _PYTHON_BINDINGS if module in host.modules]:
        not_renamed[bindings[0]] = host.ucx.wheel_copy or host.ucx.path
    copies = {path: package for package, path in (not_renamed | renamed).items() if path}
    if len(copies) > 1:
        yield finding(
            "ucx-version-mix",
            summary=f"A Python process that imports more than one of {join_names(copies.values())} "
            "gets two copies of UCX. Both hook the same calls, and it may hang or crash.",
            evidence=[f"{package}: {path}" for path, package in copies.items()],
            severity="warning",
            next_step="Keep them in separate processes, or build them all against one UCX. "
            "`ucxdiag imports` tries them together.",
        )


def _package_name(folder: str) -> str:
    """Return the package that owns a folder in site-packages: `nixl` for `nixl_cu12.libs`."""
    return re.sub(r"(_cu\d+)?(\..*)?$", "", folder.lstrip("."), count=1)


def check_launcher(inventory: Inventory) -> Iterator[Finding]:
    """Note an MPI whose own mpiexec was not found."""
    mpi = inventory.host.mpi
    if mpi.vendor and not mpi.mpiexec:
        yield finding(
            "stack-incomplete",
            summary=f"No mpiexec that belongs to {mpi.vendor} {mpi.version} was found. Another "
            "MPI's would start ranks that cannot see each other.",
            severity="info",
            next_step="Put this MPI's bin directory on PATH, unless jobs use srun alone.",
        )


def check_indirect_ucx(inventory: Inventory) -> Iterator[Finding]:
    """Note an MPI that can reach UCX only through libfabric."""
    host = inventory.host
    if host.mpi.vendor not in (None, "Open MPI") and host.mpi.has_ucx is None and host.ucx.path:
        yield finding(
            "mpi-without-ucx",
            summary=f"{host.mpi.vendor} is not linked to UCX. It uses the one below only if it "
            "picks libfabric's mlx or ucx provider.",
            severity="info",
            next_step="`ucxdiag matrix` shows which path it takes.",
        )
