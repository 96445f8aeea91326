"""What each rank finds out about its own host before any cell is run."""

import asyncio
from collections.abc import Mapping

from msgspec.structs import replace

from ucxdiag.cluster.messages import Survey, SurveyRequest
from ucxdiag.cluster.preload import check_guard_availability
from ucxdiag.findings.configuration import check_settings, module_is_absent
from ucxdiag.findings.gpu_sharing import check_gpus
from ucxdiag.findings.libraries import check_libraries
from ucxdiag.inventory.host import take_inventory
from ucxdiag.inventory.installations import mpi_is_present
from ucxdiag.inventory.node import read_namespaces
from ucxdiag.model.variables import ALLOCATOR_VARIABLES, select_site_variables
from ucxdiag.text import printable

#: These describe one host's installation or hardware, so they are never passed to another.
_PER_HOST_SETTINGS = ("UCX_MODULE_DIR", "UCX_NET_DEVICES")


def unforwarded_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Return rank 0's UCX variables that its launcher will not have passed to other hosts.

    Open MPI passes none. Under other launchers, one that is missing there is missing on purpose.
    """
    if "OMPI_COMM_WORLD_RANK" not in environment:
        return {}
    return {
        name: value
        for name, value in select_site_variables(environment).items()
        if name.startswith("UCX_") and name not in _PER_HOST_SETTINGS
    }


class Surveyor:
    """Surveys this host once, however many ranks this process acts as."""

    def __init__(self) -> None:
        self._task: asyncio.Future[Survey] | None = None

    async def __call__(self, environment: dict[str, str], request: SurveyRequest) -> Survey:
        """Return a copy of the survey, for one rank to fill in further."""
        if self._task is None:
            self._task = asyncio.create_task(_survey(environment, request))
        return replace(await self._task)


async def _survey(environment: dict[str, str], request: SurveyRequest) -> Survey:
    inventory = await take_inventory(environment, for_nixl=request.only_nixl)
    known, wanted = inventory.ucx_defaults, request.settings_to_check
    named = [*wanted, *(setting.name for setting in inventory.host.ucx.settings)]
    return Survey(
        host=inventory.host,
        variables=select_site_variables(environment),
        allocator_variables={
            name: printable(environment[name])
            for name in ALLOCATOR_VARIABLES
            if name in environment
        },
        namespaces=read_namespaces(),
        no_mpi=not (inventory.host.mpi.path or mpi_is_present()),
        unsupported_settings=[name for name in wanted if known and name not in known],
        absent_modules=[name for name in named if known and module_is_absent(name, known)],
        findings=[*check_settings(inventory), *check_libraries(inventory), *check_gpus(inventory)],
        guard=check_guard_availability(environment),
    )
