"""Correcting the cause that one failed run suggests, by what other settings did to the failure."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from ucxdiag.findings.catalogue import finding
from ucxdiag.fix.candidates import REMEDIES
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import CACHE_OFF, Change, Variables
from ucxdiag.model.stack import Setting, Ucx
from ucxdiag.model.tls import allows_cuda_copy
from ucxdiag.model.trial import SettingsTally, names_a_cause
from ucxdiag.watch.checks.memory_type import MISDETECT

#: Causes that look alike in a log, since in each the CPU touched GPU memory.
CPU_ON_GPU_MEMORY = {MISDETECT, "ucx-no-cuda", "cuda-copy-missing", "mpi-not-cuda-aware"}
#: Settings of the memory type cache, and of the hooks that fill it.
CACHE_SETTINGS = {
    "UCX_MEMTYPE_CACHE",
    "UCX_MEM_EVENTS",
    "UCX_MEM_CUDA_HOOK_MODE",
    "UCX_MEM_CUDA_RELOC",
}
_ALSO_CURED_BY_CACHE_OFF = ("stale-rcache", "mem-hooks-unavailable")


def find_cured_causes(
    tallies: Sequence[SettingsTally], cure: Change, site: Mapping[str, Setting]
) -> list[Finding]:
    """Return the causes that a confirmed cure points to, without the log's other guesses.

    The first of the tallies is that of the unchanged command.
    """
    suggested = _copy_findings(tallies[0])
    by_id = {found.id: found for found in suggested}
    named = [found.id for found in suggested if names_a_cause(found)]
    likeliest = named[0] if named else None
    cpu_on_gpu_memory = not CPU_ON_GPU_MEMORY.isdisjoint(named)

    shown = [cause for cause in named if cure in REMEDIES.get(cause, ())]
    restores_cuda_copy = _restores_cuda_copy(cure.variables, site, cpu_on_gpu_memory)
    if restores_cuda_copy and likeliest != "transport-unavailable":
        shown.append("cuda-copy-missing")
    if "UCX_MODULES" in cure.variables and cpu_on_gpu_memory:
        shown.append("ucx-no-cuda")
    passes_with_cache_off = any(
        not tally.failures and "UCX_MEM_EVENTS" not in tally.settings
        for tally in _select_cache_off(tallies)
    )
    if cure.variables.keys() & CACHE_SETTINGS and (passes_with_cache_off or cpu_on_gpu_memory):
        shown.append(likeliest if likeliest in _ALSO_CURED_BY_CACHE_OFF else MISDETECT)

    if shown:
        return [
            finding(cause, evidence=by_id.get(cause, suggested[0]).evidence, confidence="high")
            for cause in dict.fromkeys(shown)
        ]
    if likeliest and not cpu_on_gpu_memory:
        return [by_id[likeliest]]
    return [finding("cured-by-setting", evidence=suggested[0].evidence)]


def find_uncured_causes(
    tallies: Sequence[SettingsTally], ucx: Ucx, *, fully_watched: bool = False
) -> list[Finding]:
    """Return the causes of a failure that goes on in all the tallies, the first being unchanged.

    `fully_watched` says that a misdetection was seen, if it is named, and not guessed from the log.
    """
    baseline, *changed = tallies
    first, *others = _copy_findings(baseline)
    is_silent = first.id == "unrecognised-failure" and baseline.silent
    if is_silent and changed and not baseline.usual_ending.timed_out:
        not_ucx = finding(
            "not-ucx",
            summary="It fails without a word from UCX or MPI, and no UCX setting stops that.",
            evidence=first.evidence,
            next_step="Debug the application itself, with `gdb -ex run -ex bt --args PROGRAM`.",
            confidence="low",
        )
        return [not_ucx, *others]
    cache_off = _select_cache_off(tallies)
    cache_is_ruled_out = cache_off and all(tally.fails_like(baseline) for tally in cache_off)
    if first.id == MISDETECT and cache_is_ruled_out and not fully_watched:
        return _blame_missing_cuda_support(first, others, ucx)
    return [first, *others]


def _blame_missing_cuda_support(guess: Finding, others: list[Finding], ucx: Ucx) -> list[Finding]:
    """Replace a guess at the cache with what remains: a UCX that cannot see GPU memory at all."""
    evidence = [*guess.evidence, "It fails in the same way with UCX's memory type cache off."]
    if ucx.cuda_problem:
        evidence.append(ucx.cuda_problem)
    elif ucx.cuda_transports:
        evidence.append(f"{ucx.path} has CUDA support, but the job may load another UCX.")
    if ucx.cuda_transports is False:
        return [finding("ucx-no-cuda", evidence=evidence, confidence="high")]
    no_cuda = finding("ucx-no-cuda", evidence=evidence, confidence="low")
    return [no_cuda, *(other for other in others if other.id != no_cuda.id)]


def _restores_cuda_copy(
    cure: Variables, site: Mapping[str, Setting], cpu_on_gpu_memory: bool
) -> bool:
    if "UCX_TLS" not in cure or not allows_cuda_copy(cure["UCX_TLS"] or "all"):
        return False
    if "UCX_TLS" in site:
        return not allows_cuda_copy(site["UCX_TLS"].value)
    # Unsetting it helped, so it was set where we cannot see it.
    return cpu_on_gpu_memory and cure["UCX_TLS"] is None


def _select_cache_off(tallies: Sequence[SettingsTally]) -> list[SettingsTally]:
    return [tally for tally in tallies if tally.change.includes(CACHE_OFF)]


def _copy_findings(tally: SettingsTally) -> list[Finding]:
    """Return a tally's findings as copies, to which the caller may add evidence."""
    return [replace(found, evidence=list(found.evidence)) for found in tally.findings]
