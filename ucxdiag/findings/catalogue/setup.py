"""UCX or MPI cannot start as installed or configured."""

from ucxdiag.findings.catalogue.entry import Entry

ENTRIES = (
    Entry(
        "pml-ucx-not-selected",
        "Open MPI did not select UCX",
        "critical",
        "configuration",
        cause="Open MPI uses UCX only with the transports and devices on its own lists "
        "(InfiniBand, by default). Otherwise it aborts, or runs another pml on which "
        "UCX settings do nothing.",
        next_step="To use UCX: `export OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any "
        "OMPI_MCA_pml_ucx_devices=any`, and check that `ompi_info | grep ucx` lists it. "
        "To do without: `export OMPI_MCA_pml=^ucx`.",
    ),
    Entry(
        "ucx-version-mix",
        "Different UCX versions are mixed",
        "critical",
        "configuration",
        cause="The program was built against one UCX and loaded another, has two in one "
        "process, or talks to a peer that runs a different one.",
        next_step="See which one loads with `ldd PROGRAM | grep libuc` and `ucxdiag doctor`. Keep "
        "one UCX on LD_LIBRARY_PATH on every host, or rebuild against it.",
    ),
    Entry(
        "env-var-unused",
        "A UCX setting is not taking effect",
        "warning",
        "configuration",
        cause="Its name is misspelt or belongs to another version, its value is invalid, or "
        "it was set after UCX had loaded.",
        next_step="Compare it with `ucx_info -cf`, then correct or remove it. Silencing the "
        "warning does not make the setting work.",
    ),
    Entry(
        "transport-unavailable",
        "UCX lacks a transport or device that it needs",
        "critical",
        "configuration",
        cause="UCX_TLS or UCX_NET_DEVICES names something that this node does not have, or "
        "leaves no way to reach a peer.",
        next_step="Compare them with `ucx_info -d | grep -E 'Transport|Device'` on each node, or "
        "`unset UCX_TLS UCX_NET_DEVICES`.",
    ),
    Entry(
        "memlock-limit",
        "The locked-memory limit is too low",
        "critical",
        "system",
        cause="RDMA has to pin memory, and the job's limit does not allow enough.",
        next_step="Check `ulimit -l` inside the job and make it unlimited (Slurm: "
        "LimitMEMLOCK=infinity for slurmd; Docker: `--ulimit memlock=-1`). If it "
        "already is, raise vm.max_map_count or set UCX_RCACHE_MAX_REGIONS.",
    ),
    Entry(
        "container-namespace",
        "Ranks on one node may not reach each other's memory",
        "critical",
        "system",
        cause="Each rank is in its own container or user namespace, or ptrace is restricted, "
        "so UCX's shared-memory transports are refused.",
        next_step="Run again with `export UCX_POSIX_USE_PROC_LINK=n`. If process_vm_readv is "
        "refused, also `export UCX_TLS=^cma`, or start the ranks in one container.",
    ),
    Entry(
        "shm-too-small",
        "Shared memory (/dev/shm) is full or too small",
        "critical",
        "system",
        cause="This 'out of memory' concerns the host's shared memory and has nothing to do "
        "with the GPU.",
        next_step="Check `df -h /dev/shm` inside the job, then clear or enlarge it (Docker: "
        "`--shm-size=1g`; Kubernetes: an emptyDir with medium Memory). If "
        "it is shmget that fails, compare `ipcs -m` with `ipcs -l`.",
    ),
)
