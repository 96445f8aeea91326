"""The site's UCX (the one that MPI loads, else the linker's, else a wheel's) and its modules."""

import ctypes
import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ucxdiag.inventory.installations import LIBUCP, in_same_folder, library_path
from ucxdiag.inventory.probes import Answers, describe_load_error, linker
from ucxdiag.inventory.probes.ucx_devices import list_devices
from ucxdiag.inventory.probes.ucx_settings import read_settings, read_tables
from ucxdiag.model.releases import needs_self_check
from ucxdiag.model.self_check import Interface
from ucxdiag.model.stack import Ucx, set_problem
from ucxdiag.native import list_mapped_files
from ucxdiag.worker.libguard import run_self_check

#: Set while any probe loads UCX. The site's own values are judged from a copy of the environment.
QUIET_SETTINGS = {
    # Loading would otherwise truncate the files that these name.
    "UCX_LOG_FILE": "",
    "UCX_MEMTRACK_DEST": "",
    "UCX_STATS_DEST": "",
    "UCX_LOG_LEVEL": "warn",
    "UCX_WARN_UNUSED_ENV_VARS": "n",
    "UCX_HANDLE_ERRORS": "none",
    "UCX_VFS_ENABLE": "n",
    "UCX_MEM_BISTRO_GRACE_DURATION": "0",
}
#: Set as well where UCX is only looked at. It looks for its hooks only when events are on.
INVENTORY_SETTINGS = {"UCX_LOG_LEVEL": "fatal", "UCX_MEM_EVENTS": "y"}
#: UCM_EVENT_MEM_TYPE_ALLOC and UCM_EVENT_MEM_TYPE_FREE.
_MEM_TYPE_EVENTS = 1 << 20 | 1 << 21
_UCX_FILE = re.compile(r"libuc[mpst]([-_][\w-]+)?\.so[.\d]*")


def probe_ucx(
    loaded: ctypes.CDLL | None,
    site_environment: Mapping[str, str],
    origin: Literal["mpi", "nixl"] = "mpi",
) -> Answers:
    """Yield what is known of UCX after each step: its version, modules, settings and devices.

    `loaded` is a library through which `origin` reaches its libucp. With None, UCX is looked for.
    """
    ucx = Ucx(wheel_copy=_find_wheel_copy())
    library = loaded or _load_without_mpi(ucx)
    if library is None:
        yield {"ucx": ucx}
        return
    ucx.origin = ucx.origin or origin
    numbers = [ctypes.c_uint() for _ in range(3)]
    library.ucp_get_version(*map(ctypes.byref, numbers))
    ucx.version = ".".join(str(number.value) for number in numbers)
    ucx.path = os.path.realpath(linker.file_of(library, "ucp_get_version"))
    ucx.other_copies = _find_other_copies(ucx.path)
    prefer_system = site_environment.get("RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY", "false")
    wheel_is_loaded = os.path.dirname(ucx.wheel_copy or "") == os.path.dirname(ucx.path)
    if wheel_is_loaded or prefer_system.lower() != "false":
        ucx.wheel_copy = None
    if origin == "nixl":  # NIXL's libucp is renamed, so no other copy can take its place.
        ucx.other_copies, ucx.wheel_copy = [], None
    yield {"ucx": ucx}

    tables = read_tables(library)
    found = read_settings(library, ucx.release, tables, site_environment)
    values = {name: field.default for name, field in tables.items()}
    values |= {setting.name: setting.value for setting in found.settings}
    _load_modules(library, ucx, values)
    yield {"ucx": ucx}

    # Each module adds its own table of settings as it loads, so the tables are read again.
    _load_remaining_modules(library, values)
    tables = read_tables(library)
    ucx.settings, ucx.config_files, skipped = read_settings(
        library, ucx.release, tables, site_environment
    )
    defaults = {name: field.default for name, field in tables.items() if not field.deprecated}
    yield {"ucx": ucx, "defaults": defaults, "skipped": skipped}

    list_devices(library, ucx)
    yield {"ucx": ucx}

    if needs_self_check(ucx.release):
        for interface in (Interface.CACHE, Interface.TRANSPORTS):
            ucx.self_check[interface.name.lower()] = run_self_check(library, interface)
        yield {"ucx": ucx}


def _load_without_mpi(ucx: Ucx) -> ctypes.CDLL | None:
    """Load the linker's libucp, or else the wheel's, and note its origin or the problem."""
    try:
        library = linker.load(LIBUCP)
    except OSError as error:
        remedy = "Load the site's UCX module, or add its lib to LD_LIBRARY_PATH"
        problem = describe_load_error(error, "UCX", LIBUCP, remedy)
        if not (problem.absent and ucx.wheel_copy):
            set_problem(ucx, problem)
            return None
        ucx.origin = "wheel"
        library = linker.load(ucx.wheel_copy)
    else:
        ucx.origin = "linker"
    return library


def _find_wheel_copy() -> str | None:
    spec = find_spec("libucx")
    for package in (spec and spec.submodule_search_locations) or []:
        if os.path.exists(path := os.path.join(package, "lib", LIBUCP)):
            return os.path.realpath(path)
    return None


def _find_other_copies(loaded: str) -> list[str]:
    paths = (os.path.realpath(os.path.join(directory, LIBUCP)) for directory in library_path())
    return [
        path
        for path in dict.fromkeys(paths)
        if os.path.exists(path) and not in_same_folder(path, loaded)
    ]


def _load_modules(library: ctypes.CDLL, ucx: Ucx, values: Mapping[str, str]) -> None:
    """Have UCX load its modules, and record in `ucx` which did. `values` has every setting."""
    library.uct_query_components(ctypes.byref(ctypes.c_void_p()), ctypes.byref(ctypes.c_uint()))
    library.ucm_set_event_handler.restype = ctypes.c_int8
    # Nothing here allocates GPU memory, so any function will do for a handler.
    status = library.ucm_set_event_handler(
        _MEM_TYPE_EVENTS, 0, library.ucp_get_version_string, None
    )
    ucx.libraries = sorted(
        path for path in list_mapped_files() if _UCX_FILE.fullmatch(Path(path).name)
    )
    loaded = {re.split("[-.]", Path(path).name)[0] for path in ucx.libraries}
    ucx.cuda_transports, ucx.cuda_hooks = "libuct_cuda" in loaded, "libucm_cuda" in loaded
    if ucx.cuda_hooks:
        ucx.cuda_hooks_install = status == 0
    if missing := [name for name in ("libuct_cuda", "libucm_cuda") if name not in loaded]:
        ucx.cuda_problem, ucx.cuda_remedy = _why_not_loaded(library, missing[0], values)


def _load_remaining_modules(library: ctypes.CDLL, values: Mapping[str, str]) -> None:
    """Load the transports that UCX would leave for later or skip, since each brings settings."""
    for path in _module_files(library, "libuct_*", values):
        with suppress(OSError):
            linker.load(str(path))


def _why_not_loaded(
    library: ctypes.CDLL, module: str, values: Mapping[str, str]
) -> tuple[str, str | None]:
    """Return why a module did not load, and a remedy if that cause has one of its own."""
    files = _module_files(library, module, values)
    if not files:
        return f"there is no {module} in {' or '.join(_module_directories(library, values))}", None
    if not _modules_setting_allows_cuda(values.get("UCX_MODULES", "all")):
        remedy = "Remove UCX_MODULES, or let it allow cuda."
        return f"UCX_MODULES={values['UCX_MODULES']} keeps {module} out", remedy
    try:
        linker.load(str(files[0]))
    except OSError as error:
        remedy = (
            "Put the missing library on LD_LIBRARY_PATH, by loading the CUDA module that has it."
        )
        lacks_library = "cannot open shared object" in str(error)
        return f"{module} does not load: {error}", remedy if lacks_library else None
    return f"UCX does not look for {files[0]}, as happens when it was built without CUDA", None


def _modules_setting_allows_cuda(modules: str) -> bool:
    patterns = modules.removeprefix("^").split(",")
    listed = any(fnmatchcase("cuda", pattern) for pattern in patterns)
    return patterns == ["all"] or listed != modules.startswith("^")


def _module_directories(library: ctypes.CDLL, values: Mapping[str, str]) -> list[str]:
    """Return the directories in which UCX looks for modules, in its order."""
    beside_libucs = Path(linker.file_of(library, "ucs_status_string")).with_name("ucx")
    plugins = values.get("UCX_PLUGIN_PATH", "").split(":")
    named = filter(None, [*plugins, str(beside_libucs), values.get("UCX_MODULE_DIR")])
    return list(dict.fromkeys(map(os.path.realpath, named)))


def _module_files(library: ctypes.CDLL, pattern: str, values: Mapping[str, str]) -> list[Path]:
    """Return the first file of each name that matches and has the same suffix as libucs."""
    suffix = Path(linker.file_of(library, "ucs_status_string")).name.partition(".")[2]
    files: dict[str, Path] = {}
    for directory in _module_directories(library, values):
        # Path.glob would raise an error for a build prefix in someone else's home directory.
        for name in sorted(glob.glob(f"{pattern}.{suffix}", root_dir=directory)):
            files.setdefault(name, Path(directory, name))
    return list(files.values())
