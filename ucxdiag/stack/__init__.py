"""What is installed and configured: UCX, MPI, CUDA and their files."""
