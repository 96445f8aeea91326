"""The GPUs of a run's hosts, as an admin knows them, and how they are connected."""

from typing import Literal, TypeAlias

from msgspec import Struct

#: How one GPU can reach another's memory, according to NVML.
Link: TypeAlias = Literal["nvlink", "pcie", "none"]


class HostGpu(Struct, kw_only=True):
    """One of a host's GPUs, whichever of its ranks can see it."""

    host: str
    #: As cells have it: "GPU-1f...".
    uuid: str
    #: Its number in nvidia-smi. Where the ranks disagree on that, as they do if each is confined
    #: to its own GPU, the job's GPUs are numbered in the order of the PCI bus.
    number: int | None = None
    bus_id: str = ""
    #: False if it is hidden from every rank, or is in the compute mode that prohibits its use.
    usable: bool = True


def format_uuid(uuid: str, *, is_mig: bool) -> str:
    """Return a GPU's UUID as nvidia-smi prints it, and as CUDA_VISIBLE_DEVICES takes it."""
    return f"{'MIG' if is_mig else 'GPU'}-{uuid}"
