"""The copies of UCX that Python packages bring along, and the one inside NIXL's wheel."""

import glob
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata

from ucxdiag.axes.transports.nixl import import_nixl
from ucxdiag.errors import Unavailable
from ucxdiag.inventory.probes import Answers, linker
from ucxdiag.inventory.probes.servers import find_servers
from ucxdiag.inventory.probes.ucx import probe_ucx
from ucxdiag.model.stack import Nixl

#: Where auditwheel, meson-python and packages themselves keep libraries.
_FOLDERS = ("*libs", ".*libs", "*/.libs", "*/lib*", "*/*/lib*")


def find_python_copies() -> dict[str, str]:
    """Map each libucp on Python's path, renamed or not, to its folder in site-packages."""
    copies: dict[str, tuple[str, str]] = {}
    for root in filter(os.path.isdir, sys.path):
        for folder in _FOLDERS:
            for name in sorted(glob.glob(f"{folder}/libucp[-.]*so*", root_dir=root)):
                path = os.path.realpath(os.path.join(root, name))
                # A wheel holds no links, so one library may be there under several names.
                copies.setdefault(os.path.dirname(path), (path, name.partition("/")[0]))
    return dict(copies.values())


def probe_nixl(site_environment: Mapping[str, str]) -> Answers:
    """Yield what NIXL is installed, and the answers for the UCX inside its wheel."""
    try:
        module = sys.modules[import_nixl().nixl_agent.__module__]
    except Unavailable as error:
        yield {"nixl": Nixl(problem=str(error))}
        return
    nixl = Nixl(package=module.__name__.partition(".")[0], servers=find_servers())
    with suppress(metadata.PackageNotFoundError):
        nixl.version = metadata.version(nixl.package)
    folder = glob.escape(os.path.dirname(module.__file__ or ""))
    if paths := glob.glob(f"{folder}.libs/libucp[-.]*so*"):
        try:
            library = linker.load(paths[0])
        except OSError as error:
            nixl.problem = f"the UCX inside its wheel does not load: {error}"
        else:
            yield from probe_ucx(library, site_environment, origin="nixl")
    yield {"nixl": nixl}
