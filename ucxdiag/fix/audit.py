"""What running without one of the site's own settings shows about it, and what it cannot show.

This is the only place where a setting comes to be called obsolete: with exactly that setting taken
away, nothing got worse in a run that could have shown it.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ucxdiag.fix.comparison import Effect
from ucxdiag.model.cell import name_allocators
from ucxdiag.model.settings import Standing, Variables, Workaround
from ucxdiag.model.stack import Setting
from ucxdiag.model.tls import names_rdma, same_network

_DETECTION = re.compile(r"UCX_(MEMTYPE_CACHE|MEM_\w+)")
_WITHIN_HOST = re.compile(r"UCX_CUDA_IPC_\w+")
_RDMA = re.compile(
    r"UCX_((IB|GDR|RCACHE|MEMTYPE_REG)_\w+|CUDA_COPY_(DMABUF|REG_\w+)|MAX_RNDV_RAILS)"
)
_TUNING = re.compile(r"UCX_\w+_(THRESH|SIZE|ELEMS|BW|OVERHEAD)")


class Reach(NamedTuple):
    """What a run could exercise."""

    within_host: bool
    across_hosts: bool
    #: Whether a pair across hosts had RDMA devices at both ends.
    rdma: bool
    #: Whether all that the quick preset has was run.
    whole: bool


def beyond_network(setting: Setting, reach: Reach) -> str | None:
    """Why the traffic that this setting is for never flowed, if it did not."""
    if _DETECTION.fullmatch(setting.name):
        return None
    if _WITHIN_HOST.fullmatch(setting.name):
        return None if reach.within_host else "No pair of ranks was within one host."
    if not reach.across_hosts:
        return "It bears on the network, and this run stayed within one host."
    rdma = names_rdma(setting.value) if setting.name == "UCX_TLS" else _RDMA.fullmatch(setting.name)
    return "It bears on RDMA, which these hosts lack." if rdma and not reach.rdma else None


def may_drop(setting: Setting, reach: Reach) -> bool:
    """Whether a fix may take it away. One that chooses the network needs a run that used it."""
    chooses_network = setting.name == "UCX_TLS" or _RDMA.fullmatch(setting.name)
    return setting.state == "fatal" or not (chooses_network and beyond_network(setting, reach))


def may_try(change: Variables, site: Iterable[Setting], reach: Reach) -> bool:
    """Whether a fix may give UCX_TLS that value: one that alters the network needs a run on it."""
    old = next((one.value for one in site if one.name == "UCX_TLS"), "all")
    new = change.get("UCX_TLS") or old
    tested = reach.rdma if names_rdma(old) or names_rdma(new) else reach.across_hosts
    return tested or same_network(old, new)


def judged(setting: Setting, standing: Standing, reason: str) -> Workaround:
    if standing in ("obsolete", "ignored") and setting.underneath is not None:
        line = f"{setting.name}={setting.underneath}"
        reason += f" Keep the line {line} in ucx.conf, which then applies."
    return Workaround(
        name=setting.name,
        value=setting.value,
        source=setting.source,
        standing=standing,
        reason=reason,
    )


def unread(setting: Setting, *, module_absent: bool) -> Workaround:
    if module_absent:
        reason = "UCX has not loaded the module that reads it here. Other hosts may."
        return judged(setting, "untested", reason)
    if setting.state == "unknown":
        return judged(setting, "ignored", "This UCX has no such setting.")
    return judged(setting, "ignored", f"UCX rejects the value and uses {setting.default}.")


def judge(setting: Setting, without: Effect, reach: Reach) -> Workaround:
    """For a setting that the fix leaves alone. Only a verified fix makes one harmful."""
    if without.broken:
        return judged(
            setting, "needed", f"Without it, {name_allocators(without.broken)} cells fail."
        )
    if without.silenced:
        return judged(setting, "needed", "Without it, a crash becomes wrong data.")
    if without.slowed:
        return judged(setting, "needed", "Without it, transfers leave the fast path.")
    if without.improves:
        why = beyond_network(setting, reach) or "That was not confirmed."
        return judged(setting, "untested", f"Some cells did better without it. {why}")
    if doubt := _doubt(setting, without, reach):
        return judged(setting, "untested", doubt)
    reason = "These cells do as well without it."
    if not any(cell.bandwidth for cell in without.unchanged):
        reason += " Its effect on speed was not measured."
    if not reach.rdma:
        reason += " No RDMA network was in the run."
    return judged(setting, "obsolete", reason)


def _doubt(setting: Setting, without: Effect, reach: Reach) -> str | None:
    if any(cell.plain for cell in without.remaining):
        return "Cells fail with and without it, which may hide its use."
    if not any(cell.on_gpu for cell in without.unchanged):
        return "No GPU cell passed both with and without it."
    if _TUNING.fullmatch(setting.name):
        return "It tunes speed by message size, which the matrix does not time."
    narrow = None if reach.whole else "Cells that may need it did not run."
    return beyond_network(setting, reach) or narrow
