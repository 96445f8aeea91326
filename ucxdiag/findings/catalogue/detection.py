"""GPU memory is treated as host memory."""

from ucxdiag.findings.catalogue.entry import Entry

ENTRIES = (
    Entry(
        "memtype-misdetect",
        "UCX took a GPU buffer for host memory",
        "critical",
        "UCX",
        cause="Its hooks missed the allocation (made through dlsym, a static cudart, or a "
        "CUDA call that this UCX does not hook), so the memory type cache answered "
        "'host' and the CPU touched a device pointer.",
        next_step="Run again with `export UCX_MEMTYPE_CACHE=n` set before the launch. To prove it "
        "on this stack: `mpiexec -n 2 ucxdiag matrix`. To keep the cache, link with "
        "`nvcc --cudart shared`, and copy __device__ variables through a cudaMalloc buffer.",
    ),
    Entry(
        "ucx-no-cuda",
        "This UCX has no working CUDA support",
        "critical",
        "configuration",
        cause="It was built without CUDA, or its CUDA plug-in is missing or cannot load, so "
        "every buffer counts as host memory. No cache setting helps.",
        next_step="Check `ucx_info -d | grep cuda_copy`. If that prints nothing, load a UCX built "
        "`--with-cuda` (EasyBuild: the UCX-CUDA module), or point UCX_MODULE_DIR at "
        "the directory that holds libuct_cuda.so.",
    ),
    Entry(
        "cuda-copy-missing",
        "UCX_TLS leaves out cuda_copy",
        "critical",
        "configuration",
        cause="Only cuda_copy can recognise GPU memory; cuda_ipc and gdr_copy cannot. Without "
        "it every buffer counts as host memory, and no cache setting helps.",
        next_step="Add cuda_copy (or the alias cuda) to UCX_TLS, or `unset UCX_TLS`.",
    ),
    Entry(
        "mpi-not-cuda-aware",
        "MPI's own GPU support is missing or switched off",
        "critical",
        "MPI",
        cause="The MPI library handled a device pointer as host memory, or the program found "
        "that it would. UCX settings do not change that.",
        next_step="Open MPI: `export OMPI_MCA_opal_cuda_support=true`, and if `ompi_info "
        "--parsable --all | grep mpi_built_with_cuda_support:value` says false, use a "
        "build configured `--with-cuda`. MPICH: `export MPIR_CVAR_ENABLE_GPU=1`. Cray: "
        "`export MPICH_GPU_SUPPORT_ENABLED=1`. MVAPICH: `export MV2_USE_CUDA=1`. "
        "Or make the program copy through the host (PETSc: `-use_gpu_aware_mpi 0`; mpi4jax: "
        "`export MPI4JAX_USE_CUDA_MPI=0`).",
    ),
    Entry(
        "cray-gtl-not-linked",
        "Cray MPICH's GPU transport library is not linked",
        "critical",
        "application",
        cause="GPU support is switched on, but the program was linked without "
        "libmpi_gtl_cuda. UCX plays no part.",
        next_step="Relink after `module load craype-accel-nvidia90` (or set CRAY_ACCEL_TARGET for "
        "your GPU, or add `-lmpi_gtl_cuda`). If MPI never gets GPU buffers: `export "
        "MPICH_GPU_SUPPORT_ENABLED=0`.",
    ),
    Entry(
        "gpu-op-unsupported",
        "This MPI operation does not support GPU buffers",
        "critical",
        "MPI",
        cause="Non-blocking reductions, local reductions and some one-sided calls run on the "
        "CPU even in a CUDA-aware MPI. No UCX setting changes that.",
        next_step="Use the blocking call (MPI_Allreduce for MPI_Iallreduce) or send and receive, "
        "or copy through a host buffer for this call. With HCOLL, non-blocking collectives can "
        "use `export HCOLL_GPU_ENABLE=1 HCOLL_ENABLE_NBC=1`.",
    ),
    Entry(
        "mem-hooks-unavailable",
        "UCX could not install its memory hooks",
        "warning",
        "UCX",
        cause="Either UCX_MEM_EVENTS=n is set or this UCX cannot patch the CUDA driver "
        "(1.18.0 with CUDA 12.9 or later). Its caches are then off and transfers are "
        "slow; before 1.12 every GPU buffer counts as host memory.",
        next_step="If it is set, `unset UCX_MEM_EVENTS`. Otherwise upgrade to UCX 1.18.1 or "
        "later. UCX_MEM_CUDA_HOOK_MODE=reloc is safe only if every allocation goes "
        "through a shared cudart.",
    ),
)
