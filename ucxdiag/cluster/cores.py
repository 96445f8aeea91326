"""The cores that a rank's workers may use."""

import os
import re
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from ucxdiag.process.ancestors import launcher_process

#: How a user confines a job to some of the cores that its launcher has.
_CONFINED = re.compile(rb"cpu.(set|list)|pe-list|rank.?file|\0-rf\0|-bind-to\0user", re.IGNORECASE)


def cores_of_job() -> set[int]:
    """Those of the launcher on this host, of which Open MPI gives each of two ranks only one."""
    own = os.sched_getaffinity(0)
    if launcher := launcher_process():
        with suppress(OSError):
            options = Path(f"/proc/{launcher.pid}/cmdline").read_bytes()
            variables = (name for name in os.environb if b"_MCA_" in name)
            if not _CONFINED.search(b" ".join([options, *variables])):
                return own | os.sched_getaffinity(launcher.pid)
    return own


@contextmanager
def children_on(cores: Set[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
