"""The result of `imports`: findings and a safe order, from the counts of each import order."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding, sort_by_severity
from ucxdiag.model.trial import (
    DuplicateLibrary,
    ImportFailure,
    ImportFault,
    ImportTrial,
    OrderTally,
    is_guess,
    names_a_cause,
)
from ucxdiag.trial.interpreter import Attempt
from ucxdiag.trial.libraries import find_duplicates, is_gpu_or_mpi, is_ucx
from ucxdiag.trial.reporting import report_inconclusive

_MAX_ORDERS_QUOTED = 3
_FAULT_SENTENCES: dict[ImportFault, str] = {
    "exit-crash": "The imports succeed, then the interpreter crashes at exit",
    "exit-hang": "The imports succeed, then the interpreter hangs at exit",
    "import-crash": "The interpreter crashes during the import of {module}",
    "import-hang": "The import of {module} does not end within the timeout",
    "import-error": "The import of {module} raises an exception",
}


class FailureSample(NamedTuple):
    """The first run that failed in one way."""

    failure: ImportFailure
    attempt: Attempt
    #: The likeliest cause, according to the run's output.
    cause: Finding


def conclude_imports(
    tallies: list[OrderTally],
    samples: Sequence[FailureSample],
    duplicates: list[DuplicateLibrary],
    *,
    every_order: bool,
) -> ImportTrial:
    """Return the result, with a finding for each way in which the imports failed."""
    by_verdict = {tally.confirmation.verdict: tally for tally in tallies if tally.confirmation}
    safe, unproven = by_verdict.get("confirmed"), by_verdict.get("inconclusive")
    commonest_first = sorted(
        samples, key=lambda sample: -sum(tally.endings.get(sample.failure, 0) for tally in tallies)
    )
    findings = [_report_failure(sample, tallies, safe) for sample in commonest_first]
    findings += _report_version_mixes(duplicates, {found.id for found in findings})
    summary = _summarise(tallies, safe, unproven)
    if safe and safe.confirmation:
        findings[0].evidence.append(safe.confirmation.evidence("the safe order", "the worst"))
    if unproven and unproven.confirmation:
        observed = f"`{unproven.statement}` never failed"
        findings.append(
            report_inconclusive(observed, unproven.confirmation, "this order", "the worst")
        )
    if not findings:
        step = (
            "A rarer crash needs a larger `--repeat`. For one that needs more than the imports: "
            "`ucxdiag try --repeat 10 -- python SCRIPT`."
        )
        findings.append(finding("no-fault", summary=summary, next_step=step))
    return ImportTrial(
        summary=summary,
        findings=sort_by_severity(findings),
        safe_order=safe.modules if safe else None,
        every_order=every_order,
        runs=tallies,
        duplicates=duplicates,
    )


def _summarise(
    tallies: list[OrderTally], safe: OrderTally | None, unproven: OrderTally | None
) -> str:
    worst = max(reversed(tallies), key=lambda tally: (tally.rate, tally.runs))
    if not worst.failures:
        return f"No crash or hang in {sum(tally.runs for tally in tallies)} fresh interpreters."
    summary = f"`{worst.statement}` failed {worst.score}: {worst.usual_ending}."
    if safe:
        summary += f" Safe order: `{safe.statement}` ({safe.score} failed)."
    elif unproven:
        summary += " Too few runs failed to call any order safe."
    elif len(tallies) > 1:
        summary += " No order that was tried is safe."
    return summary


def _report_failure(
    sample: FailureSample, tallies: list[OrderTally], safe: OrderTally | None
) -> Finding:
    """Return the finding for one way of failing, which says whether UCX is to blame."""
    failure, attempt, cause = sample
    affected = [tally for tally in tallies if failure in tally.endings]
    evidence = [
        f"{tally.statement}: {failure} in {tally.endings[failure]} of {tally.runs} runs"
        for tally in affected[:_MAX_ORDERS_QUOTED]
    ]
    if attempt.ucx_loaded and names_a_cause(cause) and cause.id != "exit-order-crash":
        return replace(cause, evidence=evidence + cause.evidence)
    crashed_at_exit = failure.fault == "exit-crash"
    if attempt.last_line and not crashed_at_exit:
        evidence.append(f"Last output: {attempt.last_line}")
    summary = _describe_failure(failure, affected, tallies, has_safe_order=safe is not None)
    kind = "exit-order-crash" if crashed_at_exit else "not-ucx"
    layer = None
    ucx_builds = [library for library in find_duplicates(attempt.libraries) if is_ucx(library.name)]
    if ucx_builds and len(affected[0].modules) > 1 and not crashed_at_exit:
        kind = "ucx-version-mix"
        summary += " Two builds of UCX were loaded in that process, which is the likely cause."
        evidence += _describe_copies(ucx_builds)
    elif not attempt.ucx_loaded:
        summary += " It is not UCX's fault: UCX was never loaded."
    elif cause.id != "unrecognised-failure" and not is_guess(cause):
        summary += " UCX was loaded, but the output shows that it is not UCX's fault."
        evidence += cause.evidence
    else:
        kind = "exit-order-crash" if crashed_at_exit else "unrecognised-failure"
        layer = ""
        summary += " UCX was loaded, and the output neither blames nor clears it."
    step = _suggest_next_step(sample, affected[0], safe)
    return finding(kind, summary=summary, evidence=evidence, next_step=step, layer=layer)


def _describe_failure(
    failure: ImportFailure,
    affected: list[OrderTally],
    tallies: list[OrderTally],
    *,
    has_safe_order: bool,
) -> str:
    event = _FAULT_SENTENCES[failure.fault].format(module=failure.module)
    if alone := [tally.modules[0] for tally in affected if len(tally.modules) == 1]:
        return f"{event}, even with {' or '.join(alone)} alone."
    orders = [tally for tally in tallies if len(tally.modules) > 1]
    if has_safe_order and (pair := _find_failing_pair(orders)):
        return f"{event}, when {pair[0]} is imported before {pair[1]}."
    return f"{event}. That was never seen with one module alone."


def _find_failing_pair(orders: Sequence[OrderTally]) -> tuple[str, str] | None:
    """Return two modules that come in this order in every order that failed, and in no other."""
    for first, second in permutations(orders[0].modules, 2):
        if all(
            (tally.modules.index(first) < tally.modules.index(second)) == bool(tally.failures)
            for tally in orders
        ):
            return first, second
    return None


def _suggest_next_step(sample: FailureSample, failing: OrderTally, safe: OrderTally | None) -> str:
    advice = f"Start your program with `{safe.statement}`. " if safe else ""
    python = f"python -c '{failing.statement}'"
    debugger = f"gdb -ex run -ex bt --args {python}"
    if sample.failure.fault == "import-error":
        return f"{advice}For the traceback: `{python}`."
    if sample.failure.is_hang:
        return (
            f"{advice}If it is only slow, raise `--timeout`. To see where it waits, press Ctrl-C "
            f"in `{debugger}`."
        )
    return f"{advice}To see which library crashes: `{debugger}`."


def _report_version_mixes(
    duplicates: list[DuplicateLibrary], reported: set[str]
) -> Iterator[Finding]:
    for kind, belongs in (("ucx-version-mix", is_ucx), ("library-version-mix", is_gpu_or_mpi)):
        libraries = [library for library in duplicates if belongs(library.name)]
        if libraries and kind not in reported:
            names = ", ".join(library.name for library in libraries)
            yield finding(
                kind,
                severity="warning",
                summary=f"One process loads different builds of {names}. Each build keeps its own "
                "state, which can cause a crash once objects pass between them.",
                evidence=_describe_copies(libraries),
                next_step="Install packages that were built against the same version.",
            )


def _describe_copies(duplicates: list[DuplicateLibrary]) -> list[str]:
    return [
        f"{copy.module or 'Python itself'} loads {copy.path}"
        for library in duplicates
        for copy in library.copies
    ]
