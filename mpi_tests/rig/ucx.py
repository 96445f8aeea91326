"""UCX builds, each in a prefix of its own that can be copied and changed."""

import shutil
from pathlib import Path

from . import conda
from .cache import cached, digest
from .names import UCX_BUILDS

_INFINIBAND_MODULES = ("libuct_ib*", "libuct_rdmacm*", "libucx_perftest_mad*")


def conda_ucx(version: str) -> Path:
    packages = UCX_BUILDS[version].packages

    def build(folder: Path) -> None:
        # UCX falls back on modules in the folder that it was installed in. Moving it leaves
        # none there, so a module that is deleted from a copy is really gone.
        installed = folder.with_name(f"{folder.name}.unpacking")
        shutil.rmtree(installed, ignore_errors=True)
        conda.install(installed, *packages)
        for pattern in _INFINIBAND_MODULES:
            for module in (installed / "lib/ucx").glob(pattern):
                module.unlink()
        installed.rename(folder)

    return cached(f"ucx/{version}-{digest(*packages)}", build)


def loopback_only(version: str) -> dict[str, str]:
    # UCX 1.9 cannot use the loopback device, so it gets none and uses shared memory.
    return {"UCX_NET_DEVICES": "" if version == "1.9" else "lo"}
