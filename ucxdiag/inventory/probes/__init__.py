"""Code that loads UCX, MPI or CUDA to ask about them. It runs only in a probe's own process.

A probe is a generator of answers. It gives what it knows before each step that might crash.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

Answers: TypeAlias = Iterator[dict[str, Any]]
