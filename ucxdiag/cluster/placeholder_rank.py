"""The program that a nested mpiexec or srun starts in place of each worker.

Usage: `placeholder_rank.py PAIR SOCKET_OF_RANK_0 SOCKET_OF_RANK_1`

It sends its environment and its PMI connection to the supervisor (see handoff.py). With those, the
supervisor starts the real worker as its own child, on its own CPUs and GPUs, and the worker joins
the MPI job as this rank. This file runs without site-packages.
"""

import os
import socket
import sys

if __name__ == "__main__":
    pair, *sockets = sys.argv[1:]
    started_by_srun = "SLURM_PROCID" in os.environ
    names = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
    rank = int(next(os.environ[name] for name in names if name in os.environ))
    descriptors = [int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else []
    variables = (name + b"=" + value for name, value in os.environb.items())
    with socket.socket(socket.AF_UNIX) as supervisor:
        supervisor.connect(f"\0{sockets[rank]}")
        socket.send_fds(supervisor, [b"\0"], descriptors)
        supervisor.sendall(b"\0".join([pair.encode(), *variables, b"", b""]))
        supervisor.recv(1)  # This returns only when the pair has finished.
    # A failure makes mpiexec end itself and its daemons, but Slurm would record it for the job.
    os._exit(0 if started_by_srun else 1)
