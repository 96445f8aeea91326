"""Judging a host from its inventory alone. A new check is one function and one entry in CHECKS.

A warning may drain a node. What is normal somewhere, or only might matter, is `info`.
"""

import re

from ucxdiag.diagnosis.configuration import check_settings
from ucxdiag.diagnosis.health import detection, libraries, system
from ucxdiag.model.checkup import Checkup
from ucxdiag.model.finding import most_severe_first, status_of
from ucxdiag.model.stack import Inventory

CHECKS = (
    detection.cuda_support,
    check_settings,
    detection.cuda_copy,
    detection.hooks,
    detection.risky_settings,
    libraries.mixed_copies,
    libraries.wheels,
    libraries.launcher,
    system.network_devices,
    system.memlock,
    system.gpudirect,
    system.shared_memory,
    libraries.skipped_sections,
    detection.risky_release,
)


def examine(inventory: Inventory) -> Checkup:
    host = inventory.host
    gaps = list(libraries.missing_parts(inventory))
    findings = most_severe_first(found for check in CHECKS for found in check(inventory))
    status = status_of(findings)
    # Without a GPU, not even a real fault says anything about this host's GPU transfers.
    if gaps and not (status == "critical" and host.cuda.gpus):
        status, findings = "unknown", [*gaps, *findings]
    else:
        findings = most_severe_first([*findings, *gaps])
    summary = "no fault in the installation or the settings"
    if any(found.id == "version-risky" for found in findings):
        summary += f", but UCX {host.ucx.version} may miss some GPU allocations"
    if status != "ok":
        summary = re.split(r"\.(?: |$)", findings[0].summary)[0]
    return Checkup(status=status, summary=summary, findings=findings, host=host)
