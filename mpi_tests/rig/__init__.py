"""Real MPI and UCX stacks, an emulated GPU, hosts and a Slurm cluster, for tests and the demo."""
