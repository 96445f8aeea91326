"""Data-parallel training with gradients summed by MPI: `mpiexec -n 2 python train.py STEPS`.

With 0 steps it runs for 1.5 s. It prints the steps and the seconds, and fails if the ranks' weights
come to differ.
"""

import sys

import torch
from mpi4py import MPI
from torch import nn

SECONDS = 1.5
BATCH = 256
WORLD = MPI.COMM_WORLD

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(4)),
    *(nn.Flatten(), nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 10)),
).cuda()
weights = list(model.parameters())
torch.manual_seed(1 + WORLD.rank)
images = torch.randn(BATCH, 3, 32, 32, device="cuda")
labels = torch.randint(10, (BATCH,), device="cuda")


def step():
    model.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    torch.cuda.current_stream().synchronize()
    for weight in weights:
        WORLD.Allreduce(MPI.IN_PLACE, weight.grad)
    with torch.no_grad():
        for weight in weights:
            weight.sub_(weight.grad, alpha=0.01 / WORLD.size)


def main():
    wanted, steps, goes_on = int(sys.argv[1]), 0, True
    # These steps are not timed, because the libraries load their kernels in them.
    for _ in range(3):
        step()
    start = MPI.Wtime()
    while goes_on:
        step()
        steps += 1
        goes_on = WORLD.bcast(steps < wanted if wanted else MPI.Wtime() - start < SECONDS)
    torch.cuda.synchronize()
    seconds = MPI.Wtime() - start
    if len(set(WORLD.allgather(sum(weight.sum().item() for weight in weights)))) > 1:
        sys.exit("The ranks' weights differ.")
    if not WORLD.rank:
        print(f"loop: {steps} {seconds:f}")


if __name__ == "__main__":
    main()
