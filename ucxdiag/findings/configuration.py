"""Findings about the site's settings alone: those that UCX does not read as they were meant.

A node health check acts on warnings, so a name that may belong to something else is only noted.
"""

import re
import shlex
from collections.abc import Iterator

from ucxdiag.findings.catalogue import finding
from ucxdiag.model import releases, tls
from ucxdiag.model.finding import Finding, Severity, sort_by_severity
from ucxdiag.model.stack import Inventory, Setting, Ucx, describe_source
from ucxdiag.names import find_intended_name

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
#: Settings that sites use to steer GPU transfers, and the fact that tells when each came.
_INTRODUCED = {
    "UCX_MEM_CUDA_HOOK_MODE": releases.BistroCudaHooks,
    "UCX_MODULES": releases.ModulesSetting,
    "UCX_RCACHE_ENABLE": releases.RcacheEnableSetting,
}
#: What people write for a boolean, and the words that UCX's settings take for each value.
_BOOLEANS = {
    **dict.fromkeys(("false", "f", "off", "disable", "disabled", "none", "n", "no", "0"), "n"),
    **dict.fromkeys(("true", "t", "on", "enable", "enabled", "y", "yes", "1"), "y"),
}
_UCX_BOOLEANS = {"n": ("n", "no", "off"), "y": ("y", "yes", "on")}
#: Without these parts of UCX no GPU transfer works. Another transport may never be started.
_ESSENTIAL_READERS = ("ucp", "cuda-copy", "cuda_copy")


def check_settings(inventory: Inventory) -> list[Finding]:
    """Report misspelt names, ignored values and fatal values, most severe first."""
    return sort_by_severity(
        found
        for setting in inventory.host.ucx.settings
        if not setting.shipped
        for found in _check_setting(setting, inventory)
    )


def check_skipped_sections(inventory: Inventory) -> Iterator[Finding]:
    """Note a site's lines that UCX skips because they are in a section for other hardware.

    The ucx.conf that comes with UCX ends inside a section for one CPU, so a line that is appended
    to it applies to that CPU alone.
    """
    ucx = inventory.host.ucx
    for setting in inventory.skipped_settings:
        likely_the_sites = setting.name.startswith(("UCX_MEM", "UCX_TLS", "UCX_NET_DEVICES"))
        if likely_the_sites and setting.shipped and not ucx.effective_setting(setting.name):
            yield finding(
                "env-var-unused",
                summary=f"{format_assignment(setting)} is ignored: it is in a section of "
                f"{setting.source} that is for other hardware.",
                severity="info",
                next_step="If it is meant for every host, put a line such as [site] above it.",
            )


def format_assignment(setting: Setting) -> str:
    """Return the setting as NAME=VALUE."""
    return f"{setting.name}={setting.value}"


def describe_origin(setting: Setting) -> str:
    """Return a line of evidence that says where a setting is made."""
    return f"{format_assignment(setting)} is set in {describe_source(setting.source)}"


def advise_replacement(setting: Setting, name: str, value: str) -> str:
    """Return the next step that puts `name=value` where the faulty setting is."""
    if setting.from_file:
        return f"Write `{name}={value}` in {setting.source} instead."
    return f"Use `export {name}={shlex.quote(value)}` instead."


def intended_value(setting: Setting) -> str:
    """Return the value without the quotes or the comment that UCX takes to be part of it."""
    return re.split(r"\s#", setting.value)[0].strip().strip("'\"")


def _check_setting(setting: Setting, inventory: Inventory) -> Iterator[Finding]:
    ucx = inventory.host.ucx
    if setting.state == "unknown":
        yield from _check_unknown_name(setting, inventory)
    elif setting.state == "invalid":
        yield _ignored_value_finding(setting, ucx)
    elif setting.state == "fatal":
        yield _fatal_value_finding(setting, ucx)
    elif setting.note:
        summary = f"{format_assignment(setting)} does not mean what it seems to: {setting.note}."
        yield _unused_finding(setting, summary, _advise_correction(setting))
    elif setting.name == "UCX_TLS":
        yield from _check_transport_names(setting, ucx)


def _list_evidence(setting: Setting) -> list[str]:
    # Nagios would take everything after a bar for performance data.
    expected = setting.expected.replace("|", ", ")
    return [describe_origin(setting), *([f"UCX expects {expected}"] if expected else [])]


def _unused_finding(
    setting: Setting, summary: str, step: str, severity: Severity = "warning"
) -> Finding:
    evidence = _list_evidence(setting)
    return finding(
        "env-var-unused", summary=summary, evidence=evidence, next_step=step, severity=severity
    )


def _check_unknown_name(setting: Setting, inventory: Inventory) -> Iterator[Finding]:
    name, known = setting.name, inventory.ucx_defaults
    ignored = f"{name} is ignored: UCX {inventory.host.ucx.version}"
    if setting.is_deprecated:
        yield _unused_finding(setting, f"{ignored} has retired it.", "Remove it.")
    elif name in _INTRODUCED:
        since = _INTRODUCED[name].since
        summary = f"{ignored} does not have it yet. It came with UCX {since}."
        yield _unused_finding(setting, summary, "Remove it, or load a newer UCX.")
    elif module_is_absent(name, known):
        summary = f"{ignored} has not loaded the module that it belongs to on this host."
        yield _unused_finding(setting, summary, "Nothing, if other hosts use it.", "info")
    elif intended := find_intended_name(name.removeprefix("export "), known, prefix="UCX_"):
        summary = f"{ignored} has no such setting. Did you mean {intended}?"
        yield _unused_finding(
            setting, summary, advise_replacement(setting, intended, setting.value)
        )
    elif not _NOT_A_SETTING.fullmatch(name):
        step = "Remove it, unless another UCX release or another program reads it."
        yield _unused_finding(setting, f"{ignored} has no such setting.", step, "info")


def module_is_absent(name: str, known: dict[str, str]) -> bool:
    """Whether a setting belongs to a module of which this UCX knows no setting at all."""
    prefixes = (f"UCX_{prefix}" for prefix in _MODULE_PREFIXES)
    return any(
        name.startswith(prefix) and not any(other.startswith(prefix) for other in known)
        for prefix in prefixes
    )


def _ignored_value_finding(setting: Setting, ucx: Ucx) -> Finding:
    cause = setting.note or f"UCX {ucx.version} does not understand the value"
    summary = (
        f"{format_assignment(setting)} is ignored: {cause}. With no warning, UCX keeps the default "
        f"({setting.default or 'empty'})."
    )
    step = _advise_correction(setting) if setting.expected else "Correct that other setting."
    return _unused_finding(setting, summary, step)


def is_rejected_at_start(setting: Setting) -> bool:
    """Whether a part of UCX that every GPU transfer needs refuses to start with this value."""
    return setting.state == "fatal" and setting.reader.lower().startswith(_ESSENTIAL_READERS)


def _fatal_value_finding(setting: Setting, ucx: Ucx) -> Finding:
    reader = setting.reader.lower()
    affected = "UCX" if reader.startswith("ucp") else f"its {setting.reader}"
    cause = f" ({setting.note})" if setting.note else ""
    return finding(
        "setting-fatal",
        summary=f"UCX {ucx.version} rejects {format_assignment(setting)}{cause}. "
        f"With it, {affected} cannot start.",
        evidence=_list_evidence(setting),
        next_step=_advise_correction(setting),
        severity="critical" if is_rejected_at_start(setting) else "warning",
    )


def _advise_correction(setting: Setting) -> str:
    value = intended_value(setting)
    # UCX's help gives the syntax of an enumeration as <yes|no|try>.
    choices = re.findall(r"\w+", setting.expected) if "|" in setting.expected else []
    if choices and value not in choices:
        value = _respell_boolean(value, choices) or find_intended_name(value, choices) or value
    if value == setting.value:
        return "Correct the value, or remove the setting."
    return advise_replacement(setting, setting.name, value)


def _respell_boolean(value: str, choices: list[str]) -> str | None:
    """Return the choice that means the same as a value such as `false`, if there is one."""
    boolean = _BOOLEANS.get(value.lower())
    if boolean is None:
        return None
    choice = next((word for word in _UCX_BOOLEANS[boolean] if word in choices), None)
    # UCX's help lists yes and no, but its own advice says y and n.
    return boolean if choice in ("yes", "no") else choice


def _check_transport_names(setting: Setting, ucx: Ucx) -> Iterator[Finding]:
    if setting.value.startswith("^") and not releases.TlsExclusion.holds_for(ucx.release):
        yield finding(
            "setting-fatal",
            summary=f"UCX {ucx.version} does not know ^ in {format_assignment(setting)}. It allows "
            "the names after the first instead of excluding them, and cannot start without any.",
            evidence=[describe_origin(setting)],
            next_step="List the transports to use, or load UCX "
            f"{releases.TlsExclusion.since} or later.",
        )
        return
    for name in tls.bare_names(setting.value):
        if name not in tls.KNOWN_NAMES and (intended := find_intended_name(name, tls.KNOWN_NAMES)):
            summary = (
                f"{name!r} in UCX_TLS is ignored: it is no transport. Did you mean {intended}?"
            )
            value = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", intended, setting.value)
            yield _unused_finding(
                setting, summary, advise_replacement(setting, setting.name, value)
            )
