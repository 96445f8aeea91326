"""Found in a site's installation and settings."""

from ucxdiag.findings.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = (
    Entry(
        "setting-fatal",
        "A setting has a value that UCX rejects",
        "critical",
        "configuration",
        cause="UCX, or the transport that reads the setting, then refuses to start. MPI fails "
        "or quietly takes another path.",
        next_step="Correct the value or remove the setting. `ucxdiag doctor` shows where it is "
        "set and what UCX expects.",
    ),
    Entry(
        "setting-risky",
        "A setting makes it likely that UCX misses GPU allocations",
        "warning",
        "configuration",
        cause="It weakens or removes the hooks that fill UCX's memory type cache, and leaves the "
        "cache on. That is a risk and not a verdict, since nothing was sent.",
        next_step="Run `mpiexec -n 2 ucxdiag matrix` to see what fails and to get a tested fix.",
    ),
    Entry(
        "version-risky",
        "This UCX release is known to miss some GPU allocations",
        "info",
        "",
        cause="Its hooks do not cover every way of allocating, and its memory type cache is on. "
        "That is a risk and not a verdict, since nothing was sent.",
        next_step="Run `mpiexec -n 2 ucxdiag matrix` to see what fails and to get a tested fix.",
    ),
    Entry(
        "stack-incomplete",
        "A GPU, UCX or an MPI that uses UCX is missing",
        "warning",
        "system",
        cause="Without it, nothing can be said about GPU transfers on this host.",
        next_step="Run on a GPU node, with the site's MPI and UCX modules loaded.",
    ),
    Entry(
        "gpudirect-unavailable",
        "The network cannot reach GPU memory directly",
        "warning",
        "system",
        cause="The host has RDMA devices, but no peer-memory module and no dma-buf support, so "
        "GPU data takes a detour through host memory.",
        next_step="Load the module with `modprobe nvidia-peermem`.",
    ),
)
