"""The environment of a cell: the rank's own, less the outer job's identity, plus the cell's."""

import re
from collections.abc import Mapping

#: The user's own MCA parameters stay, but for those about launching and placing the outer job.
_OUTER_JOB = re.compile(
    r"OMPI_(?!MCA_|ALLOW_RUN_AS_ROOT)"
    r"|(OMPI|PRTE)_MCA_(orte_|ess|pmix$|plm|ras|routed|rmaps|hwloc_base_(binding|cpu)|initial_wdir"
    r"|num_procs|cpu_type|PREFIXES|mpi_oversubscribe|shmem_RUNTIME)"
    r"|(PMIX|PRTE)_(?!MCA_|PREFIX|INSTALL_PREFIX)|OPAL_USER_PARAMS_GIVEN"
    r"|PMI_|HYDI_|HYDRA_(?!IFACE)|MPI_LOCAL|SLURM|PBS_|LSB_"
)
_INNER_JOB = ("OMPI_", "PMIX_", "PRTE_", "PMI_", "MPI_LOCAL")

_FOR_WORKERS = {
    # A debug build of UCX would freeze on a crash during start-up, and look like a hang.
    "UCX_HANDLE_ERRORS": "bt",
    # Otherwise ucx-py and UCXX take the UCX in their wheels over the site's.
    "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY": "true",
    # Pairs share their rank's cores.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def without_outer_job(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _OUTER_JOB.match(name)}


def for_worker(own: Mapping[str, str], stub: Mapping[str, str]) -> dict[str, str]:
    """Take only the stub's place in the inner job: CUDA_VISIBLE_DEVICES stays ours."""
    identity = {name: value for name, value in stub.items() if name.startswith(_INNER_JOB)}
    return {**identity, **own, **_FOR_WORKERS}
