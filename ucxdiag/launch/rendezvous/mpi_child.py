"""For PMIx launchers: a short-lived child that broadcasts over plain TCP, as UCX may be broken."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import suppress

_SECONDS, _SECONDS_TO_FINALISE = 25, 2
_WITHOUT_UCX = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_coll": "^ucc,hcoll",
    "MPIR_CVAR_ENABLE_GPU": "0",
    "FI_PROVIDER": "tcp",
    "UCX_TLS": "tcp,self",
    "CUDA_VISIBLE_DEVICES": "",
}
_PROGRAM = """
import ctypes, os, signal, sys
ctypes.CDLL(None).prctl(1, signal.SIGKILL)
from mpi4py import MPI
size, descriptor = map(int, sys.argv[1:])
if MPI.COMM_WORLD.size == size:
    os.write(descriptor, MPI.COMM_WORLD.bcast(os.read(descriptor, 4096)))
"""


async def spread(invitation: str | None, size: int) -> str | None:
    """None where MPI does not start, or does not see the whole job."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall((invitation or "?").encode())
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, str(size), str(theirs.fileno())],
            env={**os.environ, **_WITHOUT_UCX},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
        )
        try:
            # It must finalise MPI, or the launcher takes this rank for failed.
            async with asyncio.timeout(_SECONDS + size / 50):
                while child.poll() is None:
                    await asyncio.sleep(0.02)
            return ours.recv(4096, socket.MSG_DONTWAIT).decode()
        except OSError:
            return None
        finally:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_SECONDS_TO_FINALISE)
            child.kill()
