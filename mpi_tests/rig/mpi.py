"""MPI libraries, set up as at a site that runs them over UCX with CUDA."""

from pathlib import Path

from . import conda, debian, pypi
from .cache import cached, digest
from .names import Recipe

#: What launchers need goes in files, because a nested launcher may not inherit its variables.
_PARAMETER_FILES = {
    "ompi4": {
        "openmpi-mca-params.conf": (
            "oob_tcp_if_include = lo\n"
            "btl_tcp_if_include = lo\n"
            "rmaps_base_oversubscribe = 1\n"
            "mpi_yield_when_idle = 1\n"
            "opal_warn_on_missing_libcuda = 0\n"
        ),
    },
    "ompi5": {
        "openmpi-mca-params.conf": (
            "btl_tcp_if_include = lo\nmpi_yield_when_idle = 1\nopal_warn_on_missing_libcuda = 0\n"
        ),
        # PRRTE refuses to be limited to loopback. On one host it has no daemon to talk to.
        "prte-mca-params.conf": "rmaps_default_mapping_policy = :oversubscribe\n",
    },
}

_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_CC": "cc",
    "OMPI_MCA_btl": "self",
    "OMPI_MCA_osc": "ucx",
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_devices": "any",
    "OMPI_MCA_pml_ucx_tls": "any",
}
_MPICH = {
    "HYDRA_IFACE": "lo",
    "MPICH_CC": "cc",
    "MPIR_CVAR_CH4_NETMOD": "ucx",
    "MPIR_CVAR_NOLOCAL": "1",
}
_MVAPICH = {"HYDRA_IFACE": "lo", "MPICH_CC": "cc", "MVP_CH4_NETMOD": "ucx", "MVP_NOLOCAL": "1"}
_LIBFABRIC = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}


def _debian_mpich(root: Path) -> None:
    """Lay out MPICH under `root` as apt would install it under /, but without UCX."""
    debian.unpack(root, "mpich", "libmpich12", "libmpich-dev")
    for library in root.glob("usr/lib/*/libuc[mpst]*"):
        library.unlink()
    wrapper = root / "usr/bin/mpicc.mpich"
    wrapper.write_text(wrapper.read_text().replace("dir=/usr", f"dir={root}/usr"))
    alternatives = root / "etc/alternatives"
    alternatives.mkdir(parents=True)
    for program in ("mpicc", "mpiexec", "mpirun"):
        (alternatives / program).symlink_to(root / f"usr/bin/{program}.mpich")
        (root / "usr/bin" / program).symlink_to(alternatives / program)


def prefix(recipe: Recipe) -> Path:
    """Install the recipe's MPI, and return its prefix."""
    if recipe.mpi == "debian-mpich":
        return cached("mpi/debian-mpich", _debian_mpich) / "usr"
    package, files = recipe.mpi_package, _PARAMETER_FILES.get(recipe.mpi, {})

    def build(folder: Path) -> None:
        if package.is_wheel:
            pypi.install(folder, package.spec, layout="--prefix")
        else:
            conda.install(folder, package.spec, dependencies=recipe.mpi != "ompi4")
            # A UCX in the MPI's own prefix would be found before the stack's.
            if (folder / "lib/libucp.so.0").exists():
                conda.remove(folder, "ucx")
        for name, text in files.items():
            (folder / "etc" / name).write_text(text)

    return cached(f"mpi/{recipe.mpi}-{digest(package.spec, *files.values())}", build)


def library_path(recipe: Recipe, folder: Path) -> list[Path]:
    """Return the folders that this MPI needs on LD_LIBRARY_PATH. Most need none.

    Debian's stand in for the system's folders, and Intel's module adds its own.
    """
    if recipe.mpi == "debian-mpich":
        return list(folder.glob("lib/*-linux-gnu"))
    return [folder / "lib"] if recipe.mpi == "intel" else []


def site_settings(recipe: Recipe, folder: Path) -> dict[str, str]:
    """Return the variables that a site's module for this MPI would set."""
    if recipe.mpi == "intel":
        roots = {"I_MPI_ROOT": str(folder), "FI_PROVIDER_PATH": str(folder / "lib")}
        return {**roots, **_LIBFABRIC, "I_MPI_HYDRA_IFACE": "lo"}
    if recipe.mpi == "mvapich":
        return {**_MVAPICH, **_LIBFABRIC}
    if recipe.mpi == "debian-mpich":
        return _MPICH
    if recipe.mpi == "mpich":
        return {**_MPICH, **_LIBFABRIC, "MPI4PY_LIBMPI": str(folder / "lib/libmpi.so.12")}
    settings = {**_OPEN_MPI, **_LIBFABRIC, "MPI4PY_LIBMPI": str(folder / "lib/libmpi.so.40")}
    # Open MPI 4 starts its own CUDA support from smcuda; without it, collectives crash.
    if recipe.mpi == "ompi4":
        settings["OMPI_MCA_btl"] = "self,smcuda"
    # The wheel is built without CUDA and aborts if asked for it. UCX still carries GPU buffers.
    if not recipe.mpi_package.is_wheel:
        settings["OMPI_MCA_opal_cuda_support"] = "true"
    return settings
