"""The layers that programs use to reach UCX."""

from ucxdiag.worker.transports.base import Transport
from ucxdiag.worker.transports.mpi import Mpi
from ucxdiag.worker.transports.rapids import UcxPy, Ucxx

TRANSPORTS: dict[str, type[Transport]] = {"mpi": Mpi, "ucx-py": UcxPy, "ucxx": Ucxx}
