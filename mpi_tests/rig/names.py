"""The stacks that exist, and the packages that each is made of."""

from typing import NamedTuple

from .errors import RigError


class UcxBuild(NamedTuple):
    packages: tuple[str, ...]
    #: The major version of the libcudart that its CUDA modules link to.
    cuda: int


UCX_BUILDS = {
    "1.9": UcxBuild(("ucx=1.9.0=hd5ebcf1_1",), 9),
    "1.12": UcxBuild(("ucx=1.12.1=h7a399c7_1", "libnuma"), 11),
    "1.14": UcxBuild(("ucx=1.14.1=h195a15c_5", "libnuma"), 12),
    "1.16": UcxBuild(("ucx=1.16.0=h1e563ba_5",), 12),
    "1.18": UcxBuild(("ucx=1.18.1=h990bcc0_2",), 12),
    "1.20": UcxBuild(("ucx=1.20.1=hf72d326_0",), 13),
    "1.22": UcxBuild(("ucx=1.22.0=h6cc3e34_1",), 13),
}

MPI_PACKAGES = {
    "ompi4": "openmpi=4.1.1=hbfc84c5_0",
    "ompi5": "openmpi=5.0.11",
    "mpich": "mpich=5.0.2",
}


class StackName(NamedTuple):
    mpi: str
    ucx: str


def parse(name: str) -> StackName:
    mpi, _, ucx = name.partition("-ucx")
    if mpi not in MPI_PACKAGES or ucx not in UCX_BUILDS:
        raise RigError(
            f"no stack is called {name!r}; use MPI-ucxVERSION with MPI one of "
            f"{', '.join(MPI_PACKAGES)} and VERSION one of {', '.join(UCX_BUILDS)}"
        )
    return StackName(mpi, ucx)
