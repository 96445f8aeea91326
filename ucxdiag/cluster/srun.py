"""Starting a pair of MPI workers as a step of the Slurm job, the way that users' `srun` does."""

import re
from collections.abc import Mapping

from ucxdiag.cluster.messages import SlurmTask
from ucxdiag.model.worker_protocol import Step

#: These say which job and cluster, or tune PMIx. The others describe the step that is running.
_OF_THE_JOB = re.compile(r"SLURM_(JOB_ID|CONF\w*|PMIX_(?!MAPPING|ABORT_AGENT)\w+)")


def slurm_task(environment: Mapping[str, str]) -> SlurmTask | None:
    """None unless srun itself started this process: mpiexec may use it to start its daemons."""
    others = ("OMPI_COMM_WORLD_RANK", "MPI_LOCALNRANKS", "SLURM_PTY_PORT")
    if "SLURM_STEP_NUM_TASKS" not in environment or any(name in environment for name in others):
        return None
    plugin = "pmix" if "PMIX_RANK" in environment else "pmi2" if "PMI_FD" in environment else None
    if plugin and (named := environment.get("SLURM_MPI_TYPE", "")).startswith(plugin):
        plugin = named  # With its version, such as pmix_v4.
    return SlurmTask(environment.get("SLURMD_NODENAME", ""), plugin)


def step_command(step: Step) -> list[str]:
    """Its tasks are only stubs, so they ask for nothing that the running step holds."""
    nodes = list(dict.fromkeys(step.nodes))
    return [
        *("srun", f"--mpi={step.plugin}", "--job-name=ucxdiag-cell", "--input=none"),
        *(f"--nodes={len(nodes)}", f"--nodelist={','.join(nodes)}", "--distribution=cyclic"),
        *("--overcommit", "--cpu-bind=none", "--gres=none", "--mem=0"),
    ]


def step_variables(environment: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in environment.items() if _OF_THE_JOB.fullmatch(name)}
    # As a variable, since Slurm before 20.11 overlaps anyway and would refuse the option.
    return {**kept, "SLURM_OVERLAP": "1"}
