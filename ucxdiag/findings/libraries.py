"""Findings about which MPI and UCX a host loads, for both `doctor` and `matrix`."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Inventory


def check_libraries(inventory: Inventory) -> Iterator[Finding]:
    """Warn where the MPI or UCX that loads is not the launcher's or the loaded modules'."""
    for mismatch in inventory.host.mpi.mismatches:
        step = f"{mismatch.remedy}."
        yield finding("stack-mismatch", summary=mismatch.cause_sentence, next_step=step)
