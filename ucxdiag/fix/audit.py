"""What running without one of the site's own settings shows about it."""

from ucxdiag.fix.comparison import Effect
from ucxdiag.model.cell import allocators_of
from ucxdiag.model.settings import Standing, Workaround
from ucxdiag.model.stack import Setting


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
