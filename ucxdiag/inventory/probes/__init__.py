"""Code that loads UCX, MPI or CUDA to ask about them. It runs only in a probe's own process.

A probe is a generator of answers. It gives what it knows before each step that might crash.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from ucxdiag.model.stack import Problem

Answers: TypeAlias = Iterator[dict[str, Any]]


def load_problem(error: OSError, what: str, library: str, remedy: str) -> Problem:
    """From the dynamic linker's complaint about a library that was asked for by name."""
    if str(error).startswith(f"{library}: cannot open"):
        return Problem(f"no {what} ({library}) is on the library path", remedy, absent=True)
    return Problem(str(error), remedy, keeps_case=str(error).startswith(("lib", "/")))
