"""The code that loads UCX, MPI and CUDA, and so may crash or hang.

A worker is a process that runs one side of some cells: `__main__` starts it, and `session` has its
steps. `buffer_check`, `buffer_notice` and `start_up` run in a user's own process instead, and
`standalone` only in a reproducer.
"""
