"""What the nested mpiexec or srun runs: `stub.py JOB SOCKET_OF_RANK_0 SOCKET_OF_RANK_1`.

It hands its identity in the MPI job to the supervisor, which starts the real worker as its own
child, with its own CPUs and GPUs. It runs without site-packages.
"""

import os
import socket
import sys

if __name__ == "__main__":
    job, *sockets = sys.argv[1:]
    by_srun = "SLURM_PROCID" in os.environ
    names = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
    rank = int(next(os.environ[name] for name in names if name in os.environ))
    descriptors = [int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else []
    variables = (name + b"=" + value for name, value in os.environb.items())
    with socket.socket(socket.AF_UNIX) as supervisor:
        supervisor.connect(f"\0{sockets[rank]}")
        socket.send_fds(supervisor, [b"\0"], descriptors)
        supervisor.sendall(b"\0".join([job.encode(), *variables, b"", b""]))
        supervisor.recv(1)
    # Only reached when the job is over. A failure makes mpiexec end itself and its daemons.
    # Slurm would record it as the job's.
    os._exit(0 if by_srun else 1)
