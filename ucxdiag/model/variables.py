"""Which environment variables are a site's settings for UCX, MPI and the libraries beside them."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ucxdiag.model.stack import ENVIRONMENT, Setting

#: A pattern for the name of any such setting. It goes by the prefix alone.
SITE_VARIABLE = (
    r"(?:UCX|MPI_UCX|UCC|HCOLL|NIXL|(?:OMPI|PMIX|PRTE)_MCA|OPAL"
    r"|MPIR_CVAR|MPIR_PARAM|MPICH|MVP|MV2|I_MPI)_\w+"
)
#: These choose how a framework allocates GPU memory. They are no part of UCX's or MPI's stack.
ALLOCATOR_VARIABLES = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "JULIA_CUDA_MEMORY_POOL")
_LOCATION = re.compile(r"\w+(DIR|_PATH|_ROOT|_HOME|_PREFIX)", re.IGNORECASE)
_INTERFACE = re.compile(r"\w+_(NET_DEVICES|if_include|if_exclude|IFACE)")
#: What a launcher sets for its own job. The user's MCA parameters are not among these, except
#: those about launching and placing ranks.
_OUTER_JOB = re.compile(
    r"OMPI_(?!MCA_|ALLOW_RUN_AS_ROOT)"
    r"|(OMPI|PRTE)_MCA_(orte_|ess|pmix$|plm|ras|routed|rmaps|hwloc_base_(binding|cpu)|initial_wdir"
    r"|num_procs|cpu_type|PREFIXES|mpi_oversubscribe|shmem_RUNTIME)"
    r"|(PMIX|PRTE)_(?!MCA_|PREFIX|INSTALL_PREFIX)|PMIX_MCA_mca_base_component_show_load_errors"
    r"|OPAL_USER_PARAMS_GIVEN|PMI_|HYDI_|HYDRA_(?!IFACE)|MPI_LOCAL|SLURM|PBS_|LSB_"
    r"|I_MPI_(PIN_|INFO_|HYDRA_UUID|RETURN_WIN)"
)


def is_site_variable(name: str) -> bool:
    """Whether UCX, an MPI library, UCC, HCOLL or NIXL would read a variable of this name."""
    return re.fullmatch(SITE_VARIABLE, name, re.ASCII) is not None


def locates_software(name: str) -> bool:
    """Whether a variable names a directory, as those do by which a library finds its parts."""
    return _LOCATION.fullmatch(name) is not None


def chooses_interface(name: str) -> bool:
    """Whether a variable says which network devices may be used."""
    return _INTERFACE.fullmatch(name) is not None


def select_site_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the site's settings in an environment. Bytes that are not text are replaced."""
    return {
        name: value.encode(errors="surrogateescape").decode(errors="replace")
        for name, value in environment.items()
        if is_site_variable(name)
    }


def remove_outer_job(environment: Mapping[str, str]) -> dict[str, str]:
    """Return an environment without the job that ucxdiag runs in, so that another can start."""
    return {name: value for name, value in environment.items() if not _OUTER_JOB.match(name)}


def merge_settings(
    known_to_ucx: Iterable[Setting], variables: Mapping[str, str]
) -> dict[str, Setting]:
    """Return the site's settings by name: those that UCX has read, and these variables on top.

    The tuning that UCX itself ships is nobody's setting. It appears only as the value `underneath`
    a setting that overrides it.
    """
    settings = {setting.name: setting for setting in known_to_ucx}
    for name, value in variables.items():
        weaker = settings.get(name) or Setting(name=name, value=value, source=ENVIRONMENT)
        underneath = weaker.value if weaker.from_file else weaker.underneath
        settings[name] = replace(
            weaker, value=value, source=ENVIRONMENT, underneath=underneath, shipped=False
        )
    return {name: setting for name, setting in settings.items() if not setting.shipped}
