"""Whether UCX and MPI start on this host, and which change lets them if they do not."""

import asyncio
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.configuration import describe_origin, is_rejected_at_start
from ucxdiag.fix.candidates import Fault, propose_changes
from ucxdiag.fix.suspects import Suspects
from ucxdiag.inventory.host import start_libraries
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import Change, apply_variables, describe_variables
from ucxdiag.model.stack import Host, Inventory, Setting, StartUp
from ucxdiag.model.variables import merge_settings, remove_outer_job, select_site_variables


async def try_start_up(host: Host, environment: Mapping[str, str], timeout: float) -> StartUp:
    """Start UCX and MPI in children. If one fails, search for `timeout` seconds for a cure."""
    environment = remove_outer_job(environment)
    start_up = await start_libraries(host, environment, timeout)
    if not start_up.failed:
        return start_up
    starts: dict[Change, bool] = {}

    async def goes_away(change: Change) -> bool:
        if change not in starts:
            changed = apply_variables(environment, change.variables)
            starts[change] = not (await start_libraries(host, changed, timeout)).failed
        return starts[change]

    settings = merge_settings(host.ucx.settings, select_site_variables(environment))
    suspects = Suspects(settings.values(), [host])
    fault = Fault(goes_away, suspects.bare(keep_network=False))
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            start_up.cure = (await anext(propose_changes(fault, suspects), Change())).variables
    start_up.culprits = [settings[name] for name in start_up.cure if name in settings]
    return start_up


def check_start_up(inventory: Inventory) -> Iterator[Finding]:
    """Report a UCX or an MPI that does not start, and an MPI that says it lacks CUDA support."""
    start_up, mpi = inventory.start_up, inventory.host.mpi
    if start_up.culprits and all(map(is_rejected_at_start, start_up.culprits)):
        return  # The check of the settings has said so, and how to correct the value.
    if start_up.failed:
        culprits = {setting.name: setting.value for setting in start_up.culprits}
        cause = f" with {describe_variables(culprits)}" if culprits else " on this host"
        # An MPI that has no mpiexec may start only under the batch system's launcher.
        in_doubt = start_up.failed == "MPI" and not (start_up.cure or mpi.mpiexec)
        yield finding(
            "start-up-fails",
            summary=f"{start_up.failed} does not start{cause}.",
            evidence=[*map(describe_origin, start_up.culprits), *start_up.errors],
            severity="warning" if in_doubt else "critical",
            layer="configuration" if culprits else "",
            next_step=_describe_cure(start_up) if start_up.cure else None,
        )
    elif start_up.mpi_supports_cuda is False:
        yield finding(
            "mpi-not-cuda-aware",
            summary=f"{mpi.vendor} {mpi.version} says that it does not support CUDA. UCX may still "
            "carry plain sends of GPU buffers, but reductions on them are likely to crash.",
            severity="warning",
        )
    elif mpi.path and start_up.mpi_supports_cuda is None and inventory.host.cuda.gpus:
        yield finding(
            "not-tested",
            summary=f"{mpi.vendor} {mpi.version} could not be asked whether it supports CUDA.",
            severity="info",
            next_step="To find out by sending GPU buffers: `mpiexec -n 2 ucxdiag matrix`.",
            layer="",
        )


def _describe_cure(start_up: StartUp) -> str:
    culprits = {setting.name: setting for setting in start_up.culprits}
    steps = (
        _describe_step(name, value, culprits.get(name)) for name, value in start_up.cure.items()
    )
    return f"It started once this was done: {'; '.join(steps)}."


def _describe_step(name: str, value: str | None, culprit: Setting | None) -> str:
    if value is None:
        return f"`unset {name}`"
    in_file = f", to override {culprit.source}" if culprit and culprit.from_file else ""
    return f"`export {name}={shlex.quote(value)}`{in_file}"
