"""Two lines send, through mpi4py."""

from mpi4py import MPI

world, small, large = MPI.COMM_WORLD, bytearray(100), bytearray(400_000)
for _ in range(3):
    if world.rank == 0:
        world.Send(small, 1)  # small
        world.Send(large, 1)  # large
    else:
        world.Recv(small, 0)
        world.Recv(large, 0)
