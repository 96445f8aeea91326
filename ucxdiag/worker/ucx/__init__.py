"""Asking the UCX in this process what it takes a pointer for."""
