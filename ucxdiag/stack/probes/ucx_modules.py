"""Having UCX load its modules, and finding out why a CUDA one stays out."""

import ctypes
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from ucxdiag.model.stack import Ucx
from ucxdiag.stack.probes import linker

_MEM_TYPE_EVENTS = 1 << 20 | 1 << 21
_UCX_FILE = re.compile(r"libuc[mpst]([-_][\w-]+)?\.so[.\d]*")


def load_modules(library: ctypes.CDLL, ucx: Ucx, values: Mapping[str, str]) -> None:
    """Fill in `ucx` from what UCX's own loader does. `values` has every setting in force."""
    library.uct_query_components(ctypes.byref(ctypes.c_void_p()), ctypes.byref(ctypes.c_uint()))
    library.ucm_set_event_handler.restype = ctypes.c_int8
    # Nothing here allocates GPU memory, so any function will do for a handler.
    status = library.ucm_set_event_handler(
        _MEM_TYPE_EVENTS, 0, library.ucp_get_version_string, None
    )
    ucx.libraries = [path for path in linker.mapped_files() if _UCX_FILE.fullmatch(Path(path).name)]
    loaded = {re.split("[-.]", Path(path).name)[0] for path in ucx.libraries}
    ucx.cuda_transports, ucx.cuda_hooks = "libuct_cuda" in loaded, "libucm_cuda" in loaded
    if ucx.cuda_hooks:
        ucx.cuda_hooks_install = status == 0
    if missing := [name for name in ("libuct_cuda", "libucm_cuda") if name not in loaded]:
        ucx.cuda_problem = _why_not_loaded(library, missing[0], values)


def load_remaining_modules(library: ctypes.CDLL, values: Mapping[str, str]) -> None:
    """Load the transports that UCX would leave for later or skip, since each brings settings."""
    for path in _module_files(library, "libuct_*", values):
        with suppress(OSError):
            linker.load(str(path))


def _why_not_loaded(library: ctypes.CDLL, module: str, values: Mapping[str, str]) -> str:
    files = _module_files(library, module, values)
    if not files:
        return f"there is no {module} in {' or '.join(_directories(library, values))}"
    if not _allows_cuda(values.get("UCX_MODULES", "all")):
        return f"UCX_MODULES={values['UCX_MODULES']} keeps {module} out"
    try:
        linker.load(str(files[0]))
    except OSError as error:
        return f"{module} does not load: {error}"
    return f"UCX does not look for {files[0]}, as happens when it was built without CUDA"


def _allows_cuda(modules: str) -> bool:
    patterns = modules.removeprefix("^").split(",")
    listed = any(fnmatchcase("cuda", pattern) for pattern in patterns)
    return patterns == ["all"] or listed != modules.startswith("^")


def _directories(library: ctypes.CDLL, values: Mapping[str, str]) -> list[str]:
    beside = Path(linker.file_of(library, "ucs_status_string")).with_name("ucx")
    plugins = values.get("UCX_PLUGIN_PATH", "").split(":")
    named = filter(None, [*plugins, str(beside), values.get("UCX_MODULE_DIR")])
    return list(dict.fromkeys(map(os.path.realpath, named)))


def _module_files(library: ctypes.CDLL, pattern: str, values: Mapping[str, str]) -> list[Path]:
    """The first file of each name, among those that end as libucs's own name does."""
    ending = Path(linker.file_of(library, "ucs_status_string")).name.partition(".")[2]
    files: dict[str, Path] = {}
    for directory in _directories(library, values):
        for path in sorted(Path(directory).glob(f"{pattern}.{ending}")):
            files.setdefault(path.name, path)
    return list(files.values())
