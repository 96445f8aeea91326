"""Starting a pair of MPI workers as a step of the Slurm job, the way that users' `srun` does."""

import re
from collections.abc import Mapping

from ucxdiag.cluster.messages import SlurmTask
from ucxdiag.model.worker_protocol import SlurmStep

#: These name the job and the cluster, or tune PMIx. Slurm's others describe the running step.
_JOB_VARIABLES = re.compile(r"SLURM_(JOB_ID|CONF\w*|PMIX_(?!MAPPING|ABORT_AGENT)\w+)")


def find_slurm_task(environment: Mapping[str, str]) -> SlurmTask | None:
    """Return how srun started this process, or None if srun did not start it directly.

    A step's variables alone do not tell, since mpiexec may use srun to start its daemons.
    """
    others = ("OMPI_COMM_WORLD_RANK", "MPI_LOCALNRANKS", "SLURM_PTY_PORT")
    if "SLURM_STEP_NUM_TASKS" not in environment or any(name in environment for name in others):
        return None
    plugin = None
    if "PMIX_RANK" in environment:
        plugin = "pmix"
    elif "PMI_FD" in environment:
        plugin = "pmi2"
    if plugin and (named := environment.get("SLURM_MPI_TYPE", "")).startswith(plugin):
        plugin = named  # This name has the version too, such as pmix_v4.
    return SlurmTask(environment.get("SLURMD_NODENAME", ""), plugin)


def build_step_command(step: SlurmStep) -> list[str]:
    """Return srun and its options for a pair's step.

    The tasks are only placeholders, so they ask for no resource that the running step holds.
    """
    nodes = list(dict.fromkeys(step.nodes))
    return [
        *("srun", f"--mpi={step.plugin}", "--job-name=ucxdiag-cell", "--input=none"),
        *(f"--nodes={len(nodes)}", f"--nodelist={','.join(nodes)}", "--distribution=cyclic"),
        *("--overcommit", "--cpu-bind=none", "--gres=none", "--mem=0"),
    ]


def build_step_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with which srun adds a step to this job, beside the running one."""
    kept = {name: value for name, value in environment.items() if _JOB_VARIABLES.fullmatch(name)}
    # An old Slurm, whose steps overlap anyway, would refuse the option but ignores the variable.
    return {**kept, "SLURM_OVERLAP": "1"}
