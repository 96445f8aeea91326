"""The UCX settings that a command runs with when nothing is changed."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ucxdiag.model.stack import Setting, Ucx
from ucxdiag.trial.settings.assignments import Assignment


def site_settings(
    ucx: Ucx, environment: Mapping[str, str], own: Iterable[Assignment]
) -> dict[str, Setting]:
    """From ucx.conf files, the environment and the command itself; the later wins."""
    settings = {setting.name: setting for setting in ucx.settings}
    inherited = [Assignment(name, value, "environment") for name, value in environment.items()]
    for name, value, where in [*inherited, *own]:
        if name and name.startswith("UCX_") and value is not None:
            known = settings.get(name) or Setting(name=name, value=value, source=where)
            settings[name] = replace(known, value=value, source=where)
    return settings
