"""Findings about the site's settings alone: those that UCX does not read as they were meant.

A node health check acts on warnings, so a name that may belong to something else is only noted.
"""

import re
import shlex
from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model import tls
from ucxdiag.model.finding import Finding, Severity, most_severe_first
from ucxdiag.model.stack import Inventory, Setting, Ucx
from ucxdiag.names import meant

#: Module systems and build scripts name an installation with these.
_NOT_A_SETTING = re.compile(
    r"UCX_(\w+_)?(HOME|ROOT|DIR|PATH|PREFIX|BASE|INSTALL|VER|VERSION|BIN|LIBS?|LIBDIR|INC|INCLUDE"
    r"|INCDIR|[A-Z]*FLAGS|BRANCH|COMMIT|TAG|URL)"
)
#: Settings of modules that a host may lack. The longer prefixes come with modules of their own.
_MODULE_PREFIXES = (
    *("IB_", "RC_", "UD_", "DC_", "RC_MLX5_", "UD_MLX5_", "IB_MLX5_", "RC_GDA_", "GGA_", "SRD_"),
    *("EFA_", "IB_EFA_", "CM_", "RDMA_CM_", "RDMACM_", "CUDA_", "GDR_COPY_", "ROCM_", "ZE_"),
    *("GAUDI_", "UGNI_", "CMA_", "KNEM_", "XPMEM_"),
)
#: Settings that sites use to steer GPU transfers, and the release that brought each.
_INTRODUCED = {"UCX_MEM_CUDA_HOOK_MODE": "1.11", "UCX_MODULES": "1.12", "UCX_RCACHE_ENABLE": "1.13"}
_BOOLEANS = {
    **dict.fromkeys(("false", "f", "off", "disable", "disabled", "none", "n", "no", "0"), "n"),
    **dict.fromkeys(("true", "t", "on", "enable", "enabled", "y", "yes", "1"), "y"),
}
#: Without these parts of UCX no GPU transfer works. Another transport may never be started.
_ESSENTIAL_READERS = ("ucp", "cuda-copy", "cuda_copy")


def check_settings(inventory: Inventory) -> list[Finding]:
    """Misspelt names, ignored values and fatal values, most severe first."""
    return most_severe_first(
        found
        for setting in inventory.host.ucx.settings
        if not setting.shipped
        for found in _check(setting, inventory)
    )


def assignment(setting: Setting) -> str:
    return f"{setting.name}={setting.value}"


def whereabouts(setting: Setting) -> str:
    """A line of evidence that says where a setting is made."""
    place = "the environment" if setting.source == "environment" else setting.source
    return f"{assignment(setting)} is set in {place}"


def instruction(setting: Setting, name: str, value: str) -> str:
    """How to put a corrected setting where the old one is."""
    if setting.source == "environment":
        return f"Use `export {name}={shlex.quote(value)}` instead."
    return f"Write `{name}={value}` in {setting.source} instead."


def intended_value(setting: Setting) -> str:
    """The value without the quotes or the comment that UCX takes to be part of it."""
    return re.split(r"\s#", setting.value)[0].strip().strip("'\"")


def _check(setting: Setting, inventory: Inventory) -> Iterator[Finding]:
    ucx = inventory.host.ucx
    if setting.state == "unknown":
        yield from _unknown(setting, inventory)
    elif setting.state == "invalid":
        yield _ignored(setting, ucx)
    elif setting.state == "fatal":
        yield _fatal(setting, ucx)
    elif setting.note:
        summary = f"{assignment(setting)} does not mean what it seems to: {setting.note}."
        yield _about(setting, summary, _correction(setting))
    elif setting.name == "UCX_TLS":
        yield from _transport_names(setting, ucx)


def _evidence(setting: Setting) -> list[str]:
    # Nagios would take everything after a bar for performance data.
    expected = setting.expected.replace("|", ", ")
    return [whereabouts(setting), *([f"UCX expects {expected}"] if expected else [])]


def _about(setting: Setting, summary: str, step: str, severity: Severity = "warning") -> Finding:
    evidence = _evidence(setting)
    return finding(
        "env-var-unused", summary=summary, evidence=evidence, next_step=step, severity=severity
    )


def _unknown(setting: Setting, inventory: Inventory) -> Iterator[Finding]:
    name, known = setting.name, inventory.ucx_defaults
    ignored = f"{name} is ignored: UCX {inventory.host.ucx.version}"
    if setting.reader:
        yield _about(setting, f"{ignored} has retired it.", "Remove it.")
    elif name in _INTRODUCED:
        summary = f"{ignored} does not have it yet. It came with UCX {_INTRODUCED[name]}."
        yield _about(setting, summary, "Remove it, or load a newer UCX.")
    elif module_is_absent(name, known):
        summary = f"{ignored} has not loaded the module that it belongs to on this host."
        yield _about(setting, summary, "Nothing, if other hosts use it.", "info")
    elif right := meant(name.removeprefix("export "), known, prefix="UCX_"):
        summary = f"{ignored} has no such setting. Did you mean {right}?"
        yield _about(setting, summary, instruction(setting, right, setting.value))
    elif not _NOT_A_SETTING.fullmatch(name):
        step = "Remove it, unless another UCX release or another program reads it."
        yield _about(setting, f"{ignored} has no such setting.", step, "info")


def module_is_absent(name: str, known: dict[str, str]) -> bool:
    prefixes = (f"UCX_{prefix}" for prefix in _MODULE_PREFIXES)
    return any(
        name.startswith(prefix) and not any(other.startswith(prefix) for other in known)
        for prefix in prefixes
    )


def _ignored(setting: Setting, ucx: Ucx) -> Finding:
    cause = setting.note or f"UCX {ucx.version} does not understand the value"
    summary = (
        f"{assignment(setting)} is ignored: {cause}. With no warning, UCX keeps the default "
        f"({setting.default or 'empty'})."
    )
    step = _correction(setting) if setting.expected else "Correct that other setting."
    return _about(setting, summary, step)


def _fatal(setting: Setting, ucx: Ucx) -> Finding:
    reader = setting.reader.lower()
    victim = "UCX" if reader.startswith("ucp") else f"its {setting.reader}"
    cause = f" ({setting.note})" if setting.note else ""
    return finding(
        "setting-fatal",
        summary=f"UCX {ucx.version} rejects {assignment(setting)}{cause}. "
        f"With it, {victim} cannot start.",
        evidence=_evidence(setting),
        next_step=_correction(setting),
        severity="critical" if reader.startswith(_ESSENTIAL_READERS) else "warning",
    )


def _correction(setting: Setting) -> str:
    value = intended_value(setting)
    choices = re.findall(r"\w+", setting.expected) if "|" in setting.expected else []
    if choices and value not in choices:
        boolean = _BOOLEANS.get(value.lower())
        words = {"n": ("n", "no", "off"), "y": ("y", "yes", "on")}.get(boolean or "", ())
        spelt = next((word for word in words if word in choices), None)
        # UCX's help lists yes and no where y and n are what its own advice says.
        value = (boolean if spelt in ("yes", "no") else spelt) or meant(value, choices) or value
    if value == setting.value:
        return "Correct the value, or remove the setting."
    return instruction(setting, setting.name, value)


def _transport_names(setting: Setting, ucx: Ucx) -> Iterator[Finding]:
    if setting.value.startswith("^") and ucx.release < (1, 11):
        yield finding(
            "setting-fatal",
            summary=f"UCX {ucx.version} does not know ^ in {assignment(setting)}. It allows the "
            "names after the first instead of excluding them, and cannot start without any.",
            evidence=[whereabouts(setting)],
            next_step="List the transports to use, or load UCX 1.11 or later.",
        )
        return
    for name in tls.bare_names(setting.value):
        if name not in tls.KNOWN_NAMES and (right := meant(name, tls.KNOWN_NAMES)):
            summary = f"{name!r} in UCX_TLS is ignored: it is no transport. Did you mean {right}?"
            value = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", right, setting.value)
            yield _about(setting, summary, instruction(setting, setting.name, value))
