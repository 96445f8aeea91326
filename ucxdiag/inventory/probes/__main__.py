"""`python -m ucxdiag.inventory.probes NAME DESCRIPTOR`: run a probe and send its answers."""

import json
import os
import resource
import sys
from itertools import chain

from msgspec import to_builtins

from ucxdiag.inventory.probes import Answers


def _answers(name: str) -> Answers:
    if name == "cuda":
        from ucxdiag.inventory.probes.gpus import probe_cuda

        yield from probe_cuda()
        return
    from ucxdiag.inventory.probes.ucx import PROBE_SETTINGS, probe_ucx

    site = dict(os.environ)
    os.environ.update(PROBE_SETTINGS)
    if name == "copies":
        from ucxdiag.inventory.probes.wheels import python_copies

        yield {"copies": python_copies()}
        return
    if name == "nixl":
        from ucxdiag.inventory.probes.wheels import probe_nixl

        yield from probe_nixl(site)
        return
    libucp = None
    if name == "mpi":
        from ucxdiag.inventory.probes.libmpi import probe_mpi

        mpi, libucp = probe_mpi()
        yield {"mpi": mpi}
    yield from probe_ucx(libucp, site)


def main(name: str, descriptor: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(int(descriptor), False)
    # The descriptor closes only with the process, so a traceback is out before the parent looks.
    with open(int(descriptor), "w", encoding="utf-8", errors="replace", closefd=False) as channel:
        for answer in chain(_answers(name), [{"done": True}]):
            print(json.dumps(to_builtins(answer), ensure_ascii=False), file=channel, flush=True)
    # The libraries were never started, so their destructors have nothing to do but go wrong.
    os._exit(0)


main(*sys.argv[1:])
