"""Naming the cause, where the experiment knows better than the log."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.diagnosis.tls import allows_cuda_copy
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import Change
from ucxdiag.model.stack import Setting, Ucx
from ucxdiag.model.trial import SettingsTally
from ucxdiag.trial.logs import names_a_cause
from ucxdiag.trial.settings.candidates import REMEDIES

_MISDETECT = "memtype-misdetect"
#: Settings of the memory type cache, and of the hooks that fill it.
_CACHE = {"UCX_MEMTYPE_CACHE", "UCX_MEM_EVENTS", "UCX_MEM_CUDA_HOOK_MODE", "UCX_MEM_CUDA_RELOC"}
#: Causes that look like a misdetection in a log, but that only other changes cure.
_LOOKALIKES = (_MISDETECT, "ucx-no-cuda", "cuda-copy-missing", "mpi-not-cuda-aware")


def cured_causes(
    readings: Sequence[Finding], cure: Change, site: Mapping[str, Setting]
) -> list[Finding]:
    """The causes that a confirmed cure shows. The log's other guesses are dropped."""
    read = {reading.id: reading for reading in readings}
    named = [reading.id for reading in readings if names_a_cause(reading)]
    kinds = [kind for kind in named if cure in REMEDIES.get(kind, ())]
    tls = site.get("UCX_TLS")
    if "UCX_TLS" in cure and tls and not allows_cuda_copy(tls.value):
        mended = cure["UCX_TLS"]
        # Dropping UCX_TLS also cures a list that names nothing usable.
        if "transport-unavailable" not in named[:1] and (not mended or allows_cuda_copy(mended)):
            kinds.append("cuda-copy-missing")
    if cure.keys() & {"UCX_MODULES", "UCX_MODULE_DIR"} and set(named) & set(_LOOKALIKES):
        kinds.append("ucx-no-cuda")
    if cure.keys() & _CACHE:
        explained = [
            kind for kind in named[:1] if kind in ("stale-rcache", "mem-hooks-unavailable")
        ]
        kinds += explained or [_MISDETECT]
    proven = [
        finding(kind, evidence=read.get(kind, readings[0]).evidence, confidence="high")
        for kind in dict.fromkeys(kinds)
    ]
    if proven:
        return proven
    if named and named[0] not in _LOOKALIKES:
        return [replace(read[named[0]], evidence=list(read[named[0]].evidence))]
    return [finding("cured-by-setting", evidence=readings[0].evidence)]


def uncured_causes(tallies: Sequence[SettingsTally], ucx: Ucx) -> list[Finding]:
    """The log's causes, less a misdetection that goes on with the cache off."""
    readings = [
        replace(reading, evidence=list(reading.evidence))
        for reading in tallies[0].findings
        if reading.id != "no-fault"
    ]
    if not any(reading.severity == "critical" for reading in readings):
        readings.insert(0, finding("not-ucx", confidence="low"))
    cache_off = [one for one in tallies if one.settings.get("UCX_MEMTYPE_CACHE") == "n"]
    persists = all(one.findings and one.findings[0].id == _MISDETECT for one in cache_off)
    if readings[0].id != _MISDETECT or not persists:
        return readings
    evidence = [*readings[0].evidence, "It crashes in the same way with UCX's cache off."]
    others = readings[1:]
    if ucx.cuda_transports:
        return [*_first_of(others, "mpi-not-cuda-aware", evidence, "low"), readings[0]]
    evidence += filter(None, [ucx.cuda_problem])
    return _first_of(others, "ucx-no-cuda", evidence, "high" if ucx.version else "low")


def _first_of(
    others: Sequence[Finding], kind: str, evidence: list[str], confidence: str
) -> list[Finding]:
    first = finding(kind, evidence=evidence, confidence=confidence)
    return [first, *(other for other in others if other.id != kind)]
