"""GPU memory is recognised, but cannot be moved."""

from ucxdiag.findings.catalogue.entry import Entry

ENTRIES = (
    Entry(
        "async-vmm-ipc",
        "CUDA IPC cannot share pool or virtual memory",
        "critical",
        "CUDA",
        cause="The legacy IPC calls reject memory from cudaMallocAsync or cuMemCreate, so "
        "large messages within a node fail or crawl.",
        next_step="Allocate message buffers with cudaMalloc instead of cudaMallocAsync (CUDA.jl: "
        "`export JULIA_CUDA_MEMORY_POOL=none`; Kokkos: "
        "`-DKokkos_ENABLE_IMPL_CUDA_MALLOC_ASYNC=OFF`; PyTorch: drop "
        "expandable_segments). Or give up IPC: `export UCX_TLS=^cuda_ipc`, or for ob1 "
        "`export OMPI_MCA_btl_smcuda_use_cuda_ipc=0`. Leave "
        "UCX_CUDA_COPY_ASYNC_MEM_TYPE unset.",
    ),
    Entry(
        "managed-memory",
        "A transfer of CUDA managed memory failed",
        "critical",
        "UCX",
        cause="Managed memory has to pass through staging buffers, which old versions and a "
        "forced rendezvous scheme defeat.",
        next_step="With UCX 1.14 or later, `export UCX_RNDV_SCHEME=auto "
        "UCX_RNDV_FRAG_MEM_TYPES=cuda` (before 1.18 the name is "
        "UCX_RNDV_FRAG_MEM_TYPE). For a crash in cuMemGetHandleForAddressRange: `export "
        "UCX_CUDA_COPY_DMABUF=no`.",
    ),
    Entry(
        "ipc-gpu-isolation",
        "A rank cannot open its neighbour's GPU memory",
        "critical",
        "configuration",
        cause="The scheduler's GPU binding (such as --gpus-per-task=1) hides the peer's GPU, "
        "so CUDA IPC fails. Advice in the log about free memory is misleading.",
        next_step="Launch with `srun --gpu-bind=none`, or ask for `--gpus-per-node=N` instead of "
        "--gpus-per-task, and choose the device by local rank.",
    ),
    Entry(
        "ipc-stale-handle",
        "A cached CUDA IPC handle went stale",
        "critical",
        "MPI",
        cause="A buffer was freed and allocated again without the library noticing, or its "
        "handle was already open in this process.",
        next_step="MPICH: `export MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE=disabled`, or link MPI "
        "before a shared cudart. UCX: upgrade to 1.19 or later, or `export "
        "UCX_TLS=^cuda_ipc`.",
    ),
    Entry(
        "ipc-cache-oom",
        "UCX's IPC cache keeps freed GPU memory alive",
        "critical",
        "UCX",
        cause="A peer's cached mapping holds each buffer after its owner frees it, so GPU "
        "memory climbs until it runs out.",
        next_step="Run again with `export UCX_CUDA_IPC_CACHE=n`, or reuse buffers from a pool. "
        "From UCX 1.21, UCX_CUDA_IPC_CACHE_MAX_REGIONS bounds the cache instead.",
    ),
    Entry(
        "stale-rcache",
        "UCX used an out-of-date memory registration",
        "critical",
        "UCX",
        cause="A free went unnoticed (possible with a static cudart before 1.12.1), and the "
        "old key was used for new memory at the same address.",
        next_step="Run again with `export UCX_MEMTYPE_CACHE=n UCX_RCACHE_ENABLE=n` (before 1.13: "
        "`UCX_IB_REG_METHODS=direct`). If that cures it, upgrade UCX or link with "
        "`--cudart shared`.",
    ),
    Entry(
        "gdr-copy-pin",
        "gdr_copy could not pin a GPU buffer",
        "critical",
        "UCX",
        cause="GDRCopy cannot pin or map this memory, most often because it came from an "
        "asynchronous pool.",
        next_step="Run again with `export UCX_TLS=^gdr_copy` (or take gdr_copy out of your list), "
        "or turn the allocator's pool off.",
    ),
    Entry(
        "gpudirect-reg-failed",
        "The network card could not register GPU memory",
        "critical",
        "system",
        cause="GPUDirect RDMA needs the peer-memory kernel module or dma-buf, and a BAR1 "
        "window large enough for the buffer.",
        next_step="Check `lsmod | grep peermem` (load it with `modprobe nvidia-peermem`) and BAR1 "
        "in `nvidia-smi -q -d MEMORY`. To run without it: `export "
        "UCX_IB_GPU_DIRECT_RDMA=no`. If the failing call is ibv_reg_dmabuf_mr: `export "
        "UCX_CUDA_COPY_DMABUF=no`.",
    ),
    Entry(
        "cuda-ipc-hang",
        "The job hung in a GPU transfer",
        "critical",
        "UCX",
        cause="UCX's CUDA IPC copy and the program's own stream work can wait for each other. "
        "UCX-Py's blocking progress mode can stall in a similar way.",
        next_step="Run again with `export UCX_TLS=^cuda_ipc`, or on InfiniBand `export "
        "UCX_TLS=ib,cuda_copy UCX_RNDV_THRESH=0`. With UCX-Py, also try `export "
        "UCXPY_NON_BLOCKING_MODE=1`.",
    ),
)
