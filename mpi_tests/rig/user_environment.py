"""The environment that every test runs in: a new user's, whatever the developer's shell has.

It is built from an allow-list. Builds get the developer's home folder back, because pip and
micromamba keep their settings there.
"""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from . import cuda
from .cache import BUILD_PREFIX, cache_root

_ALLOWED = re.compile(r"CI|LOGNAME|TMPDIR|USER|UCXDIAG_RIG_UCX_PY")

#: What pip, uv, micromamba and apt need to download. CONDA_PREFIX is left out, since CUDA's
#: libraries are searched for there.
_DOWNLOAD_SETTINGS = re.compile(
    r"(PIP|UV|MAMBA)_\w+|CONDA_(?!PREFIX)\w+|(CONDA|MAMBA)RC|NETRC|APT_CONFIG"
    r"|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(CURL|REQUESTS)_CA_BUNDLE"
)

#: Where the developer's own settings are. Only builds see these.
_HOME_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


def user_environment(caller: Mapping[str, str], home: Path) -> dict[str, str]:
    """Return the tests' environment, given the one that pytest was started in."""
    allowed = {
        name: value
        for name, value in caller.items()
        if _ALLOWED.fullmatch(name) or _DOWNLOAD_SETTINGS.fullmatch(name)
    }
    return {
        **allowed,
        **{BUILD_PREFIX + name: caller[name] for name in _HOME_VARIABLES if name in caller},
        # An xdist worker is started in the tests' environment, which has these already.
        **{name: value for name, value in caller.items() if name.startswith(BUILD_PREFIX)},
        **(_gpu_access(caller) if cuda.has_gpu() else {}),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PATH": _with_this_python_first(caller.get("PATH", os.defpath)),
        "TERM": "xterm",
        "UCXDIAG_RIG_CACHE": str(cache_root()),
        "XDG_CACHE_HOME": caller.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
    }


def _with_this_python_first(path: str) -> str:
    """A version manager's `python3` may not work without its variables and its home folder."""
    folders = [str(Path(sys.executable).parent), *path.split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(folders))


def _gpu_access(caller: Mapping[str, str]) -> dict[str, str]:
    """Keep to the GPUs that the caller was given, and keep a container's path to the driver."""
    variables = {}
    if "CUDA_VISIBLE_DEVICES" in caller:
        variables["CUDA_VISIBLE_DEVICES"] = caller["CUDA_VISIBLE_DEVICES"]
    folders = caller.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    if with_driver := [folder for folder in folders if os.path.exists(f"{folder}/libcuda.so.1")]:
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(with_driver)
    return variables
