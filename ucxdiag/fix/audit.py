"""Judging one of the site's own settings by a run without it, within what that run could show.

This is the only place where a setting comes to be called obsolete. That means that with exactly
that setting removed, nothing got worse in a run that could have shown it.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ucxdiag.fix.comparison import Effect
from ucxdiag.model.cell import name_allocators
from ucxdiag.model.settings import Change, Standing, Workaround
from ucxdiag.model.stack import Setting
from ucxdiag.model.tls import mentions_rdma, selects_same_network

#: Settings that decide how memory is recognised, registered or moved. Any other can still be
#: blamed for a fault, but a run that does as well without it does not make it obsolete.
_AFFECTS_TRANSFERS = re.compile(
    r"UCX_(TLS|MODULES|MEMTYPE_\w+|MEM_(?!LOG_)\w+|(CUDA|GDR|RNDV|RCACHE)_\w+"
    r"|PROTO_ENABLE|ZCOPY_THRESH|MAX_RNDV_RAILS|IB_GPU_DIRECT_RDMA)"
)
_DETECTION = re.compile(r"UCX_(MEMTYPE_CACHE|MEM_\w+)")
_WITHIN_HOST = re.compile(r"UCX_CUDA_IPC_\w+")
_RDMA = re.compile(
    r"UCX_((IB|GDR|RCACHE|MEMTYPE_REG)_\w+|CUDA_COPY_(DMABUF|REG_\w+)|MAX_RNDV_RAILS)"
)
_TUNING = re.compile(r"UCX_\w+_(THRESH|SIZE|ELEMS|BW|OVERHEAD)")


class Coverage(NamedTuple):
    """The kinds of GPU traffic that a run exercised."""

    within_host: bool
    across_hosts: bool
    #: Whether some pair across hosts had RDMA devices at both ends.
    rdma: bool
    #: Whether the run included at least everything that the quick preset has.
    usual_cells: bool


def is_audited(setting: Setting) -> bool:
    """Whether the matrix could show that a setting is needed, so that it is worth judging."""
    return bool(_AFFECTS_TRANSFERS.fullmatch(setting.name)) or setting.state == "fatal"


def may_try(change: Change, site: Iterable[Setting], coverage: Coverage) -> bool:
    """Whether a change may be a fix. To limit the networks, it needs a run that used them."""
    old = next((setting.value for setting in site if setting.name == "UCX_TLS"), "all")
    new = change.variables.get("UCX_TLS") or old
    tested = coverage.rdma if mentions_rdma(old) or mentions_rdma(new) else coverage.across_hosts
    return tested or new == "all" or selects_same_network(old, new)


def make_judgement(setting: Setting, standing: Standing, reason: str) -> Workaround:
    """Return the report's entry for a setting, with a note if removing it exposes a ucx.conf's."""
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


def judge_ignored_setting(setting: Setting, *, module_absent: bool) -> Workaround:
    """Judge a setting that UCX does not act on. That needs no run."""
    if module_absent:
        reason = "UCX has not loaded the module that reads it here. Other hosts may."
        return make_judgement(setting, "untested", reason)
    if setting.state == "unknown":
        return make_judgement(setting, "ignored", "This UCX has no such setting.")
    return make_judgement(setting, "ignored", f"UCX rejects the value and uses {setting.default}.")


def judge_setting(setting: Setting, removal: Effect, coverage: Coverage) -> Workaround:
    """Judge a setting that the fix leaves alone, by the effect of removing it.

    The answer is never "harmful", because only a verified fix can show that.
    """
    if removal.broken:
        reason = f"Without it, {name_allocators(removal.broken)} tests fail."
        return make_judgement(setting, "needed", reason)
    if removal.corrupted:
        return make_judgement(setting, "needed", "Without it, a crash becomes wrong data.")
    if removal.slowed:
        return make_judgement(setting, "needed", "Without it, transfers leave the fast path.")
    if removal.improves:
        caveat = _why_unused(setting, coverage) or "That was not confirmed."
        return make_judgement(setting, "untested", f"Some tests did better without it. {caveat}")
    if doubt := _why_inconclusive(setting, removal, coverage):
        return make_judgement(setting, "untested", doubt)
    reason = "These tests do as well without it."
    if not any(cell.bandwidth for cell in removal.unchanged):
        reason += " Its effect on speed was not measured."
    if not coverage.rdma:
        reason += " No RDMA network was in the run."
    return make_judgement(setting, "obsolete", reason)


def _why_inconclusive(setting: Setting, removal: Effect, coverage: Coverage) -> str | None:
    """Return why a run in which nothing got worse still does not show the setting obsolete."""
    if any(cell.plain for cell in removal.remaining):
        return "Tests fail with and without it, which may hide its use."
    if not any(cell.on_gpu for cell in removal.unchanged):
        return "No GPU test passed both with and without it."
    if _TUNING.fullmatch(setting.name):
        return "It tunes speed by message size, which the matrix does not time."
    if reason := _why_unused(setting, coverage):
        return reason
    return None if coverage.usual_cells else "Tests that may need it did not run."


def _why_unused(setting: Setting, coverage: Coverage) -> str | None:
    """Return why the run had none of the traffic that a setting is for, or None if it had some."""
    if _DETECTION.fullmatch(setting.name):
        return None
    if _WITHIN_HOST.fullmatch(setting.name):
        return None if coverage.within_host else "No pair of ranks was within one host."
    if not coverage.across_hosts:
        return "It bears on the network, and this run stayed within one host."
    rdma = (
        mentions_rdma(setting.value) if setting.name == "UCX_TLS" else _RDMA.fullmatch(setting.name)
    )
    return "It bears on RDMA, which these hosts lack." if rdma and not coverage.rdma else None
