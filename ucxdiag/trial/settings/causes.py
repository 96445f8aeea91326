"""Naming the cause, where the experiment knows better than the log."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import Change
from ucxdiag.model.stack import Setting, Ucx
from ucxdiag.model.tls import allows_cuda_copy
from ucxdiag.model.trial import SettingsTally
from ucxdiag.trial.logs import names_a_cause, quotes_the_log
from ucxdiag.trial.settings.candidates import LOOKALIKES, REMEDIES

_MISDETECT = "memtype-misdetect"
#: Settings of the memory type cache, and of the hooks that fill it.
_CACHE = {"UCX_MEMTYPE_CACHE", "UCX_MEM_EVENTS", "UCX_MEM_CUDA_HOOK_MODE", "UCX_MEM_CUDA_RELOC"}
_ALSO_CURED_BY_CACHE_OFF = ("stale-rcache", "mem-hooks-unavailable")


def cured_causes(
    tallies: Sequence[SettingsTally], cure: Change, site: Mapping[str, Setting]
) -> list[Finding]:
    """The causes that a confirmed cure shows. The log's other guesses are dropped."""
    readings = _copies(tallies[0].findings)
    read = {reading.id: reading for reading in readings}
    named = [reading.id for reading in readings if names_a_cause(reading)]
    looks_misdetected = bool(set(named) & set(LOOKALIKES))
    kinds = [kind for kind in named if cure in REMEDIES.get(kind, ())]
    if (
        _restores_cuda_copy(cure, site, looks_misdetected)
        and "transport-unavailable" not in named[:1]
    ):
        kinds.append("cuda-copy-missing")
    if "UCX_MODULES" in cure and looks_misdetected:
        kinds.append("ucx-no-cuda")
    cache_off_passes = any(
        not tally.failures and "UCX_MEM_EVENTS" not in tally.settings
        for tally in _with_cache_off(tallies)
    )
    if cure.keys() & _CACHE and (cache_off_passes or looks_misdetected):
        kinds.append(named[0] if named and named[0] in _ALSO_CURED_BY_CACHE_OFF else _MISDETECT)
    if not kinds:
        if named and not looks_misdetected:
            return [read[named[0]]]
        return [finding("cured-by-setting", evidence=readings[0].evidence)]
    return [
        finding(kind, evidence=read.get(kind, readings[0]).evidence, confidence="high")
        for kind in dict.fromkeys(kinds)
    ]


def uncured_causes(tallies: Sequence[SettingsTally], ucx: Ucx) -> list[Finding]:
    """The log's causes, given that the failure goes on under every change in `tallies`."""
    original = tallies[0]
    first, *others = _copies(original.findings)
    silent = first.id == "unrecognised-failure" and not quotes_the_log(first)
    if silent and len(tallies) > 1 and original.usual_ending != "timeout":
        first = finding(
            "not-ucx",
            summary="It fails without a word from UCX or MPI, and no UCX setting stops that.",
            evidence=first.evidence,
            next_step="Debug the application itself, with `gdb -ex run -ex bt --args PROGRAM`.",
            confidence="low",
        )
    cache_off = _with_cache_off(tallies)
    if (
        first.id != _MISDETECT
        or not cache_off
        or not all(t.fails_like(original) for t in cache_off)
    ):
        return [first, *others]
    # The cache is ruled out, which leaves a UCX that cannot see GPU memory at all.
    evidence = [*first.evidence, "It fails in the same way with UCX's memory type cache off."]
    lacks_cuda = ucx.cuda_transports is False
    if ucx.cuda_problem:
        evidence.append(ucx.cuda_problem)
    elif ucx.cuda_transports:
        evidence.append(f"{ucx.path} has CUDA support, but the job may load another UCX.")
    no_cuda = finding("ucx-no-cuda", evidence=evidence, confidence="high" if lacks_cuda else "low")
    return [no_cuda, *(other for other in others if other.id != no_cuda.id and not lacks_cuda)]


def _restores_cuda_copy(cure: Change, site: Mapping[str, Setting], looks_misdetected: bool) -> bool:
    if "UCX_TLS" not in cure or not allows_cuda_copy(cure["UCX_TLS"] or "all"):
        return False
    if "UCX_TLS" in site:
        return not allows_cuda_copy(site["UCX_TLS"].value)
    return looks_misdetected and cure["UCX_TLS"] is None


def _with_cache_off(tallies: Sequence[SettingsTally]) -> list[SettingsTally]:
    return [tally for tally in tallies if tally.settings.get("UCX_MEMTYPE_CACHE") == "n"]


def _copies(findings: Sequence[Finding]) -> list[Finding]:
    return [replace(one, evidence=list(one.evidence)) for one in findings]
