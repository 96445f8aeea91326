"""The guard on one host: whether it can be preloaded, and a worker's environment with it."""

import os
import re
from collections.abc import Mapping

from ucxdiag.cluster.messages import GuardHere
from ucxdiag.errors import Unavailable, UserError
from ucxdiag.model.settings import Change, apply_variables
from ucxdiag.native import preloading

_FILE = "libguard.abi3.so"
_SAID = re.compile(r"ucxdiag guard: *(.{1,300})")


def guard_here(environment: Mapping[str, str]) -> GuardHere:
    in_use = any(map(_is_guard, _preloads(environment)))
    try:
        return GuardHere(path=preloading("guard", None), in_use=in_use)
    except (Unavailable, UserError) as error:
        return GuardHere(problem=str(error), in_use=in_use)


def changed_environment(environment: Mapping[str, str], change: Change) -> dict[str, str]:
    """A copy of an environment with a cell's settings, the guard among them."""
    changed = apply_variables(environment, change.variables)
    if change.guard:
        changed["LD_PRELOAD"] = preloading("guard", changed.get("LD_PRELOAD"))
    elif change.guard is False:
        changed["LD_PRELOAD"] = ":".join(one for one in _preloads(changed) if not _is_guard(one))
    return changed


def guard_said(output: str) -> str:
    """It is silent unless it cannot work as usual."""
    found = _SAID.search(output)
    return found[1].strip() if found else ""


def _preloads(environment: Mapping[str, str]) -> list[str]:
    return re.findall("[^ :]+", environment.get("LD_PRELOAD", ""))


def _is_guard(path: str) -> bool:
    return os.path.basename(os.path.realpath(path)) == _FILE
