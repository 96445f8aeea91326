"""Findings about how a host's GPUs may be shared, for both `doctor` and `matrix`."""

from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.stack import Inventory


def check_gpus(inventory: Inventory) -> Iterator[Finding]:
    """Note MPS and the exclusive compute mode, which decide how processes share a GPU."""
    cuda = inventory.host.cuda
    if cuda.mps:
        yield finding("mps-active")
    if cuda.exclusive:
        yield finding("gpu-exclusive")
