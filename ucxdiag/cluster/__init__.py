"""The ranks of a job: how they find each other, and the pairs of workers that they start.

Every rank is a supervisor, and never starts MPI itself. It learns where rank 0 listens
(`rendezvous`, or `torchrun`), connects to it (`link`), and runs an `agent`. Rank 0's `hub` then
asks two agents at a time for a pair of workers, and each runs one (`supervised_worker`). A pair
that uses MPI gets an MPI job of its own (`nested_launch`, `handoff`).
"""
