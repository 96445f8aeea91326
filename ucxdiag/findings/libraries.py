"""Findings about the MPI, UCX and Python packages that a host loads, for `doctor` and `matrix`."""

import shlex
import sys
from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Inventory
from ucxdiag.text import join_names


def check_libraries(inventory: Inventory) -> Iterator[Finding]:
    """Warn where what ucxdiag loads is not what the launcher, the modules or PATH give a job."""
    for mismatch in inventory.host.mpi.mismatches:
        step = f"{mismatch.remedy}."
        yield finding("stack-mismatch", summary=mismatch.cause_sentence, next_step=step)
    for python, packages in inventory.hidden_packages.items():
        yield finding(
            "package-not-visible",
            summary=f"ucxdiag cannot test {join_names(packages)}, because it runs on another "
            f"Python than {python}.",
            evidence=[f"ucxdiag runs on {sys.executable}"],
            next_step="Install ucxdiag for that Python, from a clone of its source: "
            f"`{shlex.quote(python)} -m pip install .`.",
        )
