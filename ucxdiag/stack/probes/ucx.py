"""The site's UCX: the one that MPI loads, else the linker's, else a wheel's."""

import ctypes
import os
from collections.abc import Mapping
from importlib.util import find_spec

from ucxdiag.model.stack import Ucx
from ucxdiag.stack.probes import Answers, linker
from ucxdiag.stack.probes.ucx_modules import load_modules, load_remaining_modules
from ucxdiag.stack.probes.ucx_settings import read_settings
from ucxdiag.stack.probes.ucx_tables import read_tables

LIBUCP = "libucp.so.0"
#: In force while UCX loads here. The site's own values are judged from a copy of the environment.
PROBE_SETTINGS = {
    # Loading would otherwise truncate the files that these name.
    "UCX_LOG_FILE": "",
    "UCX_MEMTRACK_DEST": "",
    "UCX_STATS_DEST": "",
    "UCX_LOG_LEVEL": "fatal",
    "UCX_HANDLE_ERRORS": "none",
    "UCX_VFS_ENABLE": "n",
    # UCX looks for its hooks only when events are on.
    "UCX_MEM_EVENTS": "y",
    "UCX_MEM_BISTRO_GRACE_DURATION": "0",
}


def probe_ucx(through_mpi: ctypes.CDLL | None, site: Mapping[str, str]) -> Answers:
    ucx = Ucx(wheel_copy=_wheel_copy())
    library = through_mpi or _load_without_mpi(ucx)
    if library is None:
        yield {"ucx": ucx}
        return
    ucx.origin = ucx.origin or "mpi"
    numbers = [ctypes.c_uint() for _ in range(3)]
    library.ucp_get_version(*map(ctypes.byref, numbers))
    ucx.version = ".".join(str(number.value) for number in numbers)
    ucx.path = os.path.realpath(linker.file_of(library, "ucp_get_version"))
    ucx.other_copies = _other_copies(ucx.path)
    wheel_yields = site.get("RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY", "false").lower() != "false"
    if wheel_yields or os.path.dirname(ucx.wheel_copy or "") == os.path.dirname(ucx.path):
        ucx.wheel_copy = None
    yield {"ucx": ucx}

    tables = read_tables(library)
    found = read_settings(library, ucx.release, tables, site)
    values = {name: field.default for name, field in tables.items()}
    values |= {setting.name: setting.value for setting in found.settings}
    load_modules(library, ucx, values)
    yield {"ucx": ucx}

    load_remaining_modules(library, values)
    tables = read_tables(library)
    ucx.settings, ucx.config_files, skipped = read_settings(library, ucx.release, tables, site)
    defaults = {name: field.default for name, field in tables.items() if not field.deprecated}
    yield {"ucx": ucx, "defaults": defaults, "skipped": skipped}


def _load_without_mpi(ucx: Ucx) -> ctypes.CDLL | None:
    try:
        library = linker.load(LIBUCP)
    except OSError as error:
        missing = str(error).startswith(f"{LIBUCP}: cannot open")
        if not (missing and ucx.wheel_copy):
            cause = f"no UCX ({LIBUCP}) is on the library path" if missing else error
            ucx.problem = f"{cause}. Load the site's UCX module, or add its lib to LD_LIBRARY_PATH"
            return None
        ucx.origin = "wheel"
        library = linker.load(ucx.wheel_copy)
    else:
        ucx.origin = "linker"
    return library


def _wheel_copy() -> str | None:
    spec = find_spec("libucx")
    for package in (spec and spec.submodule_search_locations) or []:
        if os.path.exists(path := os.path.join(package, "lib", LIBUCP)):
            return os.path.realpath(path)
    return None


def _other_copies(loaded: str) -> list[str]:
    directories = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = (os.path.realpath(os.path.join(directory, LIBUCP)) for directory in directories)
    return [
        path
        for path in dict.fromkeys(paths)
        if os.path.exists(path) and not os.path.samefile(*map(os.path.dirname, (path, loaded)))
    ]
