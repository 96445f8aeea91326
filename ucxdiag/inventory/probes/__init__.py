"""Code that loads UCX, MPI or CUDA to ask about them. It runs only in a probe's own process.

A probe is a generator of answers. It yields what it knows before each step that might crash.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from ucxdiag.model.stack import Problem

Answers: TypeAlias = Iterator[dict[str, Any]]


def describe_load_error(error: OSError, what: str, library: str, remedy: str) -> Problem:
    """Turn the dynamic linker's error for the file name `library` into a problem.

    `what` names the software for the reader, as in "NVIDIA driver".
    """
    if str(error).startswith(f"{library}: cannot open"):
        return Problem(f"no {what} ({library}) is on the library path", remedy, absent=True)
    return Problem(str(error), remedy, keeps_case=str(error).startswith(("lib", "/")))
