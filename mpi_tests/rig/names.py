"""The stacks that exist, and the packages that each is made of."""

from typing import NamedTuple

from .errors import RigError


class Package(NamedTuple):
    """A conda-forge package ("name=version"), a wheel ("name==version"), or Debian's ("name")."""

    spec: str

    @property
    def is_wheel(self) -> bool:
        """Whether the package comes from PyPI."""
        return "==" in self.spec


class Recipe(NamedTuple):
    """The packages that make up a stack. `mpi` is empty for a stack without MPI."""

    mpi: str
    mpi_package: Package
    ucx: str
    ucx_package: Package
    #: The major version of the libcudart that UCX's CUDA modules link to.
    cuda: int
    #: Whether it runs in a guest that has RDMA adapters.
    in_guest: bool = False

    @property
    def is_nixl(self) -> bool:
        """Whether the stack has no MPI, and no UCX but the one inside NIXL's wheel."""
        return self.ucx == "nixl"

    @property
    def needs_loopback_routes(self) -> bool:
        """Whether its UCX has 1.20's bug of using loopback only if all is routed there."""
        return self.is_nixl and "==0.9." in self.ucx_package.spec


UCX_BUILDS = {
    "1.9": ("ucx=1.9.0=hd5ebcf1_1", 9),
    "1.12": ("ucx=1.12.1=h7a399c7_1", 11),
    "1.14": ("ucx=1.14.1=h195a15c_5", 12),
    "1.16": ("ucx=1.16.0=h1e563ba_5", 12),
    "1.18": ("ucx=1.18.1=h990bcc0_2", 12),
    "1.20": ("ucx=1.20.1=hf72d326_0", 13),
    "1.22": ("ucx=1.22.0=h6cc3e34_1", 13),
}

#: For each MPI, builds by the oldest UCX 1.x that they serve. conda-forge's bind every symbol
#: at load and the wheel binds on first use, so only it can load the oldest UCX.
MPI_BUILDS = {
    "ompi4": {9: "openmpi=4.1.1=hbfc84c5_0"},
    "ompi5": {9: "openmpi==5.0.11", 12: "openmpi=5.0.2=h7fc1de5_102", 22: "openmpi=5.0.11"},
    "mpich": {12: "mpich=5.0.2"},
    # Later builds have a UCX of their own in the same package.
    "mvapich": {12: "mvapich=4.1=hec4dc10_0"},
}

#: This stack needs no micromamba. Its UCX has no hook for cuMemMap, so a core allocator fails.
PIP = Recipe("ompi5", Package("openmpi==5.0.11"), "1.16", Package("libucx-cu12==1.16.0.post2"), 12)


def _on_ucx(mpi: str, mpi_spec: str, ucx: str) -> Recipe:
    ucx_spec, cuda = UCX_BUILDS[ucx]
    return Recipe(mpi, Package(mpi_spec), ucx, Package(ucx_spec), cuda)


def _nixl(wheel: str) -> Recipe:
    return Recipe("", Package(""), "nixl", Package(wheel), 12)


_FIXED = {
    "pip": PIP,
    "nixl": _nixl("nixl-cu12==1.5.2"),
    "nixl0.9": _nixl("nixl-cu12==0.9.0"),
    "nixl0.7": _nixl("nixl==0.7.0"),
    "debian-mpich": _on_ucx("debian-mpich", "mpich", "1.20"),
    "intel": _on_ucx("intel", "impi-rt==2021.17.2", "1.20"),
    "rdma": _on_ucx("ompi5", MPI_BUILDS["ompi5"][22], "1.22")._replace(in_guest=True),
}


def recipe(name: str) -> Recipe:
    """Return the recipe of the named stack, or raise RigError with the valid names."""
    if name in _FIXED:
        return _FIXED[name]
    if name.startswith("ucx") and name[3:] in UCX_BUILDS:
        return _on_ucx("", "", name[3:])
    mpi, _, ucx = name.partition("-ucx")
    if mpi not in MPI_BUILDS or ucx not in UCX_BUILDS:
        raise RigError(
            f"no stack is called {name!r}; use {', '.join(_FIXED)}, ucxVERSION, or MPI-ucxVERSION "
            f"with MPI one of {', '.join(MPI_BUILDS)} and VERSION one of {', '.join(UCX_BUILDS)}"
        )
    minor = int(ucx.removeprefix("1."))
    builds = MPI_BUILDS[mpi]
    if minor < min(builds):
        raise RigError(
            f"there is no stack {name}: the packaged builds of {mpi} fail to load or hang with "
            f"UCX {ucx}; use UCX 1.{min(builds)} or later, or ompi4-ucx{ucx}"
        )
    return _on_ucx(mpi, builds[max(oldest for oldest in builds if oldest <= minor)], ucx)
