/* An empty library that goes by the name libmpi.so.12, which mpi4py's wheel is linked to.
 * MVAPICH and Debian's MPICH have that interface under other names. */
int ucxdiag_alias_mpich;
