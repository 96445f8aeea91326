"""Find out whether UCX takes GPU memory for host memory, and prove a fix."""

__version__ = "0.1.0"
