"""`python -m ucxdiag.inventory.probes NAME DESCRIPTOR LIBRARY`: run one probe."""

import json
import os
import resource
import sys
from itertools import chain

from msgspec import to_builtins

from ucxdiag.inventory.probes import Answers


def _run_probe(name: str, library: str) -> Answers:
    """Run the named probe. Each imports only what it needs, to start quickly."""
    if name == "cuda":
        from ucxdiag.inventory.probes.gpus import probe_cuda

        yield from probe_cuda()
        return
    from ucxdiag.inventory.probes.ucx import INVENTORY_SETTINGS, QUIET_SETTINGS, probe_ucx

    site_environment = dict(os.environ)
    os.environ.update(QUIET_SETTINGS)
    if name.startswith("start-"):
        from ucxdiag.inventory.probes.start_up import probe_mpi_start, probe_ucx_start

        yield from probe_ucx_start(library) if name == "start-ucx" else probe_mpi_start(library)
        return
    os.environ.update(INVENTORY_SETTINGS)
    if name == "copies":
        from ucxdiag.inventory.probes.wheels import find_python_copies

        yield {"copies": find_python_copies()}
        return
    if name == "nixl":
        from ucxdiag.inventory.probes.wheels import probe_nixl

        yield from probe_nixl(site_environment)
        return
    libucp = None
    if name == "mpi":
        from ucxdiag.inventory.probes.libmpi import probe_mpi

        mpi, libucp = probe_mpi()
        yield {"mpi": mpi}
    yield from probe_ucx(libucp, site_environment)


def main(name: str, descriptor: str, library: str) -> None:
    """Write each of the probe's answers to the file descriptor, as a line of JSON."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(int(descriptor), False)
    # The descriptor closes only with the process, so a traceback is out before the parent looks.
    with open(int(descriptor), "w", encoding="utf-8", errors="replace", closefd=False) as channel:
        for answer in chain(_run_probe(name, library), [{"done": True}]):
            print(json.dumps(to_builtins(answer), ensure_ascii=False), file=channel, flush=True)
    # The libraries' destructors are not needed, and might crash.
    os._exit(0)


main(*sys.argv[1:])
