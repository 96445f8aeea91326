"""The cores that a rank's workers may use."""

import os
import re
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from ucxdiag.process.ancestors import find_launcher_process

#: The options and MCA parameters with which a user confines a job to some of its launcher's cores.
_CONFINED = re.compile(rb"cpu.(set|list)|pe-list|rank.?file|\0-rf\0|-bind-to\0user", re.IGNORECASE)


def find_job_cores() -> set[int]:
    """Return the cores that the job has on this host, which are those of its launcher.

    A rank's own are too few, since Open MPI binds each of two ranks to a single core. They are all
    that it gets if the user has confined the job, or if there is no launcher on this host.
    """
    own = os.sched_getaffinity(0)
    if launcher := find_launcher_process():
        with suppress(OSError):
            options = Path(f"/proc/{launcher.pid}/cmdline").read_bytes()
            variables = (name for name in os.environb if b"_MCA_" in name)
            if not _CONFINED.search(b" ".join([options, *variables])):
                return own | os.sched_getaffinity(launcher.pid)
    return own


@contextmanager
def bind_new_children(cores: Set[int]) -> Iterator[None]:
    """Bind this process to some cores for a while, so that the children it starts stay on them."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
