"""The settings that a site carries, and what dropping one shows about it."""

import re

from ucxdiag.fix.comparison import Effect
from ucxdiag.model.cell import allocators_of
from ucxdiag.model.settings import Change, Standing, Workaround
from ucxdiag.model.stack import Setting
from ucxdiag.model.tls import allows_cuda_copy, with_cuda_copy

#: Settings that decide how memory is recognised, registered or moved.
_BEARS_ON_TRANSFERS = re.compile(
    r"UCX_(TLS|MODULES|MEMTYPE_\w+|MEM_(?!LOG_)\w+|(CUDA|GDR|RNDV|RCACHE)_\w+"
    r"|PROTO_ENABLE|ZCOPY_THRESH|MAX_RNDV_RAILS|IB_GPU_DIRECT_RDMA)"
)


def bears_on_transfers(setting: Setting) -> bool:
    return bool(_BEARS_ON_TRANSFERS.fullmatch(setting.name)) or setting.state == "fatal"


def is_read(setting: Setting) -> bool:
    return setting.state in ("effective", "fatal")


def dropped(setting: Setting) -> Change:
    """No unset undoes a ucx.conf; only naming the default does."""
    return {setting.name: setting.default if setting.in_file else None}


def repaired(setting: Setting) -> Change | None:
    """The smallest repair of a setting that is known to need one."""
    if setting.name != "UCX_TLS" or not is_read(setting) or allows_cuda_copy(setting.value):
        return None
    value = with_cuda_copy(setting.value)
    return dropped(setting) if value is None else {setting.name: value}


def judged(setting: Setting, standing: Standing, reason: str) -> Workaround:
    return Workaround(
        name=setting.name,
        value=setting.value,
        source=setting.source,
        standing=standing,
        reason=reason,
    )


def ignored(setting: Setting) -> Workaround:
    if setting.state == "unknown":
        return judged(setting, "ignored", "This UCX has no such setting.")
    return judged(setting, "ignored", f"UCX rejects the value and uses {setting.default}.")


def judge(setting: Setting, without: Effect) -> Workaround:
    if without.broken:
        return judged(setting, "needed", f"Without it, {allocators_of(without.broken)} cells fail.")
    if without.cured:
        return judged(setting, "harmful", f"Without it, {allocators_of(without.cured)} cells pass.")
    if without.slowed:
        return judged(setting, "needed", "Without it, transfers are several times slower.")
    if without.sped_up:
        return judged(setting, "harmful", "Without it, transfers are several times faster.")
    if any(cell.core and cell.operation == "send" for cell in without.remaining):
        return judged(
            setting, "untested", "Cells fail with and without it, which may hide its use."
        )
    if not any(cell.on_gpu for cell in without.unchanged):
        return judged(setting, "untested", "No GPU cell passed both with and without it.")
    return judged(
        setting,
        "obsolete",
        "These cells do as well without it. It may still serve another network or purpose.",
    )
