"""Putting the guard into a worker's LD_PRELOAD, or taking it out."""

import os
import re
from collections.abc import Mapping

from ucxdiag.cluster.messages import GuardAvailability
from ucxdiag.errors import Unavailable, UserError
from ucxdiag.model.settings import Change, apply_variables
from ucxdiag.native import build_ld_preload, join_ld_preload, split_ld_preload

_GUARD_FILE = "libguard.abi3.so"
_GUARD_MESSAGE = re.compile(r"ucxdiag guard: *(.{1,300})")


def check_guard_availability(environment: Mapping[str, str]) -> GuardAvailability:
    """Return whether the guard can be preloaded on this host, and whether it already is."""
    in_use = any(map(_is_guard, split_ld_preload(environment.get("LD_PRELOAD"))))
    try:
        return GuardAvailability(path=build_ld_preload("guard"), in_use=in_use)
    except (Unavailable, UserError) as error:
        return GuardAvailability(problem=str(error), in_use=in_use)


def apply_change(environment: Mapping[str, str], change: Change) -> dict[str, str]:
    """Return a copy of an environment with a change's variables, and the guard on or off."""
    changed = apply_variables(environment, change.variables)
    if change.guard:
        changed["LD_PRELOAD"] = build_ld_preload("guard", changed.get("LD_PRELOAD"))
    elif change.guard is False:
        paths = split_ld_preload(changed.get("LD_PRELOAD"))
        changed["LD_PRELOAD"] = join_ld_preload(path for path in paths if not _is_guard(path))
    return changed


def quote_guard_message(output: str) -> str:
    """Return the guard's first message in a worker's output, for the report to quote, or "".

    The guard prints nothing unless it cannot work as usual.
    """
    message = _GUARD_MESSAGE.search(output)
    return message[1].strip() if message else ""


def _is_guard(path: str) -> bool:
    return os.path.basename(os.path.realpath(path)) == _GUARD_FILE
