"""Whether the parts of the stack are there, and belong together."""

from collections.abc import Iterator
from pathlib import PurePath

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.diagnosis.configuration import assignment
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Inventory

_PYTHON_LAYERS = ("ucxx", "ucp")


def missing_parts(inventory: Inventory) -> Iterator[Finding]:
    host = inventory.host
    mpi = host.mpi
    problems = [None if host.cuda.gpus else host.cuda.problem, host.ucx.problem]
    # A Dask site may well have no MPI, but one that is there has to load.
    absent = (mpi.problem or "").startswith("no MPI library")
    if not (absent and any(layer in host.modules for layer in _PYTHON_LAYERS)):
        problems.append(mpi.problem)
    if mpi.has_ucx is False:
        cause = mpi.ucx_problem or "it was built without UCX"
        remedy = (
            "Load the UCX that it was built with" if mpi.ucx_problem else "Load one that has it"
        )
        problems.append(f"{mpi.vendor} {mpi.version} cannot use UCX: {cause}. {remedy}")
    for problem in filter(None, problems):
        what, _, remedy = problem.rpartition(". ")
        what = what if what.startswith(("mpi4py", "lib", "/")) else what[:1].upper() + what[1:]
        yield finding("stack-incomplete", summary=f"{what}.", next_step=f"{remedy}.", layer="")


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
