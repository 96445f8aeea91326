"""The program or its libraries are at fault, and UCX at most reports it."""

from ucxdiag.findings.catalogue.entry import Entry

ENTRIES = (
    Entry(
        "no-cuda-context",
        "A communicating thread had no usable CUDA context",
        "critical",
        "application",
        cause="The thread that called MPI or UCX had no current context, or one was made too "
        "early on the wrong device.",
        next_step="Call cudaSetDevice (or cuCtxSetCurrent) in every thread that communicates, "
        "before MPI_Init, or use UCX 1.19 or later. With Dask: `export "
        "RAPIDS_NO_INITIALIZE=1`.",
    ),
    Entry(
        "pool-oom",
        "The GPU ran out of memory",
        "critical",
        "application",
        cause="Typically one pool took nearly the whole GPU and starved a second allocator. "
        "Any UCX errors that follow are only the aftermath.",
        next_step="Lower the pool size (Dask-CUDA: rmm_pool_size or `--rmm-pool-size`) to leave "
        "room for other allocators, or make them share one pool. Watch it with "
        "`nvidia-smi --query-gpu=memory.used --format=csv -l 1`.",
    ),
    Entry(
        "cuda-teardown-order",
        "CUDA was shut down before its users had finished",
        "critical",
        "application",
        cause="The context or the driver went away (cudaDeviceReset, a destructor, process "
        "exit) while MPI or another library still held GPU resources.",
        next_step="Call MPI_Finalize, and release whatever holds GPU resources, before CUDA is "
        "reset or the process starts to exit. UCX 1.18 and later survive the wrong "
        "order.",
    ),
    Entry(
        "exit-order-crash",
        "A global object was used after it had been destroyed",
        "critical",
        "application",
        cause="Libraries were torn down in the wrong order, usually at process exit, so the "
        "crash depends on import order or link order and may come and go. UCX at most "
        "printed the trace; no UCX setting helps.",
        next_step="Change the import order or upgrade the library in the top frames. To find an "
        "order that survives exit: `ucxdiag imports --repeat 10 MODULE...`. With HugeCTR: "
        "`export HCTR_RMM_SETTABLE=0`.",
    ),
    Entry(
        "signal-handler-clash",
        "UCX's signal handler caught a signal meant for the language runtime",
        "critical",
        "configuration",
        cause="Julia and the JVM raise SIGSEGV on purpose to stop their threads, and UCX "
        "treats it as a crash.",
        next_step="Before the launch, `export UCX_ERROR_SIGNALS=SIGILL,SIGBUS,SIGFPE` (for Java, "
        "leave it empty). Setting it inside the program can be too late.",
    ),
    Entry(
        "missing-stream-sync",
        "GPU buffers were probably sent before their kernels had finished",
        "critical",
        "application",
        cause="MPI does not wait for CUDA streams, so it can send stale data without any error.",
        next_step="Synchronize the stream (cudaStreamSynchronize or cudaDeviceSynchronize) before "
        "each MPI call. If `export CUDA_LAUNCH_BLOCKING=1` makes the results right, "
        "this is the cause.",
    ),
    Entry(
        "cuda-error-via-ucx",
        "UCX reported a CUDA error that began elsewhere",
        "critical",
        "application",
        cause="A faulty kernel, or a binary too new for the driver, broke the CUDA context. "
        "UCX merely made the next CUDA call.",
        next_step="Find the kernel with `compute-sanitizer PROGRAM` or `export "
        "CUDA_LAUNCH_BLOCKING=1`. For a PTX or toolchain error, update the driver or "
        "rebuild with the GPU's own -arch.",
    ),
)
