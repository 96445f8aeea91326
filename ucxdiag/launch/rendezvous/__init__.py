"""Getting rank 0's invitation to the other ranks, without loading MPI into a supervisor."""

import hashlib
import os
from collections.abc import Mapping

from ucxdiag.launch.rendezvous import home_file, local_socket, mpi_child, pmi
from ucxdiag.model.ranks import Place

#: How long the slowest rank may take to start.
PATIENCE_SECONDS = 60


async def spread(invitation: str | None, place: Place, environment: Mapping[str, str]) -> str:
    """Rank 0 passes the text and the others None; all get the text.

    On rank 0 it may go on until it is cancelled, which the caller does once all have joined.
    """
    if "PMI_FD" in environment:
        return await pmi.spread(invitation, int(environment["PMI_FD"]))
    job = _job_name(environment)
    if place.one_host:
        return await local_socket.spread(invitation, job)
    if "PMIX_RANK" in environment and (text := await mpi_child.spread(invitation, place.size)):
        return text
    return await home_file.spread(invitation, job)


def _job_name(environment: Mapping[str, str]) -> str:
    if "OMPI_COMM_WORLD_RANK" in environment:
        names = ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports")
    else:
        names = ("SLURM_JOB_ID", "SLURM_STEP_ID")
    identity = ascii([os.getuid(), *(environment.get(name) for name in names)])
    return "ucxdiag-" + hashlib.sha256(identity.encode()).hexdigest()[:24]
