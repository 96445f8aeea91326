"""The MPI library that programs get, its launcher, and the UCX that it would load in turn."""

import ctypes
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ucxdiag.errors import Unavailable
from ucxdiag.inventory.installations import (
    SHARED_PREFIXES,
    choose_libmpi,
    mpi_mismatches,
    ucx_mismatches,
)
from ucxdiag.inventory.probes import linker
from ucxdiag.model.stack import Mpi, Problem, set_problem
from ucxdiag.native import prepare_mpi4py

#: The variables that choose MPI's path or its GPU support. Other MCA variables are left out,
#: since a launcher passes its own addresses and keys that way too.
_MPI_SETTING = re.compile(
    r"OMPI_MCA_(pml|osc|coll|btl|mtl|accelerator|\w*(ucx|cuda)\w*|coll_\w+_(enable|priority))"
    r"|(MPIR_CVAR|MVP)_(CH4_NETMOD|NOLOCAL|\w*(GPU|UCX)\w*)|MV2_USE_CUDA|I_MPI_OFFLOAD"
)
_HOW_TO_GET_MPI = "Load the site's MPI module, or name its libmpi in MPI4PY_LIBMPI"


def import_mpi() -> Any:
    """Import mpi4py's MPI module, on the library that a user's program would get."""
    if not os.environ.get("MPI4PY_LIBMPI") and (path := choose_libmpi()):
        os.environ["MPI4PY_LIBMPI"] = path
    prepare_mpi4py()
    from mpi4py import MPI

    return MPI


def probe_mpi() -> tuple[Mpi, ctypes.CDLL | None]:
    """Load MPI without starting it, and return it with the library that links to its libucp."""
    os.environ["MPI4PY_RC_INITIALIZE"] = "0"
    named = os.environ.get("MPI4PY_LIBMPI")
    try:
        api = import_mpi()
    except (ImportError, RuntimeError, OSError, Unavailable) as error:
        mpi = Mpi()
        set_problem(mpi, _why_import_failed(error, named))
        return mpi, None
    mpi, ucx_client = _describe_mpi(api)
    mpi.searched = os.environ.get("MPI4PY_LIBMPI") != named
    if mpi.ucx_built_in:
        mpi.mismatches += ucx_mismatches(None)
    elif ucx_client:
        mpi.mismatches += ucx_mismatches(
            os.path.realpath(linker.file_of(ucx_client, "ucp_get_version"))
        )
    return mpi, ucx_client


def _describe_mpi(api: Any) -> tuple[Mpi, ctypes.CDLL | None]:
    """Return what mpi4py's module `api` has loaded, and the library that links to libucp."""
    extension = linker.load(api.__file__)
    if not hasattr(extension, "MPI_Get_version"):  # libmpi was loaded under another name.
        extension = linker.load(os.environ["MPI4PY_LIBMPI"])
    # Profilers wrap the MPI_ names, so the PMPI_ name is surer to be in the library itself.
    symbol = "PMPI_Get_version" if hasattr(extension, "PMPI_Get_version") else "MPI_Get_version"
    path = linker.file_of(extension, symbol)
    vendor, numbers = api.get_vendor()
    mpi = Mpi(vendor=vendor, version=".".join(map(str, numbers)), path=os.path.realpath(path))
    mpi.settings = {
        name: value for name, value in sorted(os.environ.items()) if _MPI_SETTING.fullmatch(name)
    }
    open_mpi = hasattr(extension, "ompi_mpi_comm_self")
    mpi.mpiexec = find_mpiexec(path, open_mpi=open_mpi, major=numbers[0])
    mpi.mismatches = list(mpi_mismatches(mpi.path or path, open_mpi=open_mpi))
    ucx_client = extension if hasattr(extension, "ucp_get_version") else None
    device = None if open_mpi else re.search(r"Device:(.*)", api.Get_library_version())
    exports_ucx = ucx_client and linker.file_of(ucx_client, "ucp_get_version") == path
    hides_ucx = not ucx_client and device and "ucx" in device[1]
    if exports_ucx or hides_ucx:
        mpi.has_ucx = mpi.ucx_built_in = True
        return mpi, None
    if open_mpi and not ucx_client:
        try:
            ucx_client = _load_ucx_component(extension, path)
        except (OSError, AttributeError, ValueError) as error:
            # A symbol of Open MPI's own may come from a component that MPI_Init loads earlier.
            if re.search(r"cannot open shared|undefined symbol: uc[mpst]_", str(error)):
                mpi.has_ucx, mpi.ucx_problem = False, f"its UCX component does not load ({error})"
            return mpi, None
    # Other libraries may yet reach UCX through libfabric or a plug-in of their own.
    if ucx_client or open_mpi or device:
        mpi.has_ucx = ucx_client is not None
    return mpi, ucx_client


def _why_import_failed(error: Exception, named: str | None) -> Problem:
    """Return why mpi4py could not be imported. `named` is the site's MPI4PY_LIBMPI."""
    if isinstance(error, ModuleNotFoundError) and error.name == "mpi4py":
        return Problem("mpi4py is not installed", "Run `pip install mpi4py`", keeps_case=True)
    reasons = [line for line in str(error).splitlines() if line != "cannot load MPI library"]
    # mpi4py lists every name that it tried, and most of those files simply do not exist.
    load_errors = [
        line for line in reasons if not re.match(r"(.*/)?libmpi\.so[.\d]*: cannot open", line)
    ]
    if named:
        cause = f"MPI4PY_LIBMPI={named} gives no MPI ({(load_errors or reasons)[0]})"
        return Problem(cause, _HOW_TO_GET_MPI)
    if load_errors:
        return Problem(f"the MPI library does not load ({load_errors[0]})", _HOW_TO_GET_MPI)
    return Problem(
        "no MPI library (libmpi.so) is on the library path or beside an mpicc or mpiexec on PATH",
        _HOW_TO_GET_MPI,
        absent=True,
    )


def _load_ucx_component(libmpi: ctypes.CDLL, path: str) -> ctypes.CDLL | None:
    """Load Open MPI's UCX component, from where Open MPI itself would look for it."""
    # This reads Open MPI's parameter files and works out its directories. It contacts nobody.
    libmpi.opal_init_util(ctypes.byref(ctypes.c_int(0)), ctypes.byref(ctypes.c_void_p()))
    search_path = os.fsdecode(
        ctypes.c_char_p.in_dll(libmpi, "mca_base_component_path").value or b""
    )
    if not search_path:
        raise ValueError("this Open MPI does not say where its components are")
    # Open MPI 5 writes project@directory:directory;project@...
    for directory in re.split(r"(?:^|;)\w+@|[:;]", search_path):
        component = os.path.join(directory, "mca_pml_ucx.so")
        if directory and os.path.exists(component):
            linker.load(path, os.RTLD_GLOBAL)
            # Open MPI 4's component calls into this library without linking to it.
            for common_cuda in Path(path).resolve().parent.glob("libmca_common_cuda.so.??"):
                linker.load(str(common_cuda), os.RTLD_GLOBAL)
            return linker.load(component, os.RTLD_GLOBAL)
    prefix = os.environ.get("OPAL_PREFIX")
    if prefix and not Path(path).resolve().is_relative_to(Path(prefix).resolve()):
        raise ValueError("OPAL_PREFIX has sent Open MPI to look in another installation")
    return None


def find_mpiexec(libmpi: str, *, open_mpi: bool, major: int) -> str | None:
    """Return the mpiexec in the library's prefix, or else the first of the same MPI on PATH."""
    own_name = "mpiexec.openmpi" if open_mpi else "mpiexec.hydra"
    banner = rf"\((Open MPI|OpenRTE)\) {major}\." if open_mpi else r"HYDRA|Intel\(R\) MPI"
    for prefix in _find_prefixes(libmpi):
        if found := shutil.which(own_name, path=prefix / "bin"):
            return found
        found = shutil.which("mpiexec", path=prefix / "bin")
        if found and (str(prefix) not in SHARED_PREFIXES or _prints_banner(found, banner)):
            return found
    for directory in dict.fromkeys(os.get_exec_path()):
        for name in (own_name, "mpiexec"):
            found = shutil.which(name, path=directory)
            if found and _prints_banner(found, banner):
                return os.path.abspath(found)
    return None


def _find_prefixes(libmpi: str) -> Iterator[Path]:
    """Yield the parent of each lib directory above the library, nearest first."""
    for path in (os.path.realpath(libmpi), os.path.abspath(libmpi)):
        yield from (
            folder.parent for folder in Path(path).parents[:4] if folder.name in ("lib", "lib64")
        )


def _prints_banner(mpiexec: str, banner: str) -> bool:
    """Whether the output of `mpiexec --version` matches the pattern `banner`."""
    # Imported late: most probes never get here, and asyncio is slow to import.
    from ucxdiag.process.children import Child, Output, wait_for_any
    from ucxdiag.process.stopping import run_loop

    async def ask() -> bool:
        output = Output()
        child = Child([mpiexec, "--version"], os.environ, on_output=output.add, attached=True)
        in_time = await wait_for_any(child.output.ended, seconds=5)
        child.kill()
        await child.wait()
        return in_time and re.search(banner, str(output)) is not None

    try:
        return run_loop(ask())
    except OSError:
        return False
