#!/bin/sh
# Tests every node of an allocation, within the node and across nodes:
#
#     sbatch --nodes=64 --gpus-per-node=2 sweep.sbatch [options for ucxdiag matrix]
#
# Load the site's MPI and UCX modules first. Ask for GPUs by the node: with --gpus-per-task a
# rank cannot see its neighbour's GPU, and CUDA IPC is not tested.
#SBATCH --job-name=ucxdiag
#SBATCH --ntasks-per-node=2
#SBATCH --time=15
#SBATCH --output=ucxdiag-%j.out
#SBATCH --no-kill

# The other nodes finish when one dies. One that has stalled is ended a minute after them.
exec srun --kill-on-bad-exit=0 --wait=60 \
    ucxdiag matrix --preset quick --json "ucxdiag-$SLURM_JOB_ID.json" "$@"
