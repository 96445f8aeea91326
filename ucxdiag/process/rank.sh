# Open MPI starts each rank through this file when ucxdiag cannot see the mpiexec line.
eval "${OMPI_UCXDIAG_RANK:-exec \"\$@\"}"
