"""From the counts of each import order to findings."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from msgspec.structs import replace

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.finding import Finding, most_severe_first
from ucxdiag.model.trial import DuplicateLibrary, ImportTrial, OrderTally, is_guess
from ucxdiag.trial.interpreter import Attempt, duplicates, is_gpu_or_mpi, is_ucx
from ucxdiag.trial.output import inconclusive, names_a_cause

_ORDERS_QUOTED = 3
EVERY_ORDER_UP_TO = 4


class Failure(NamedTuple):
    """The first run that ended in one way, and what its output points to."""

    attempt: Attempt
    readings: list[Finding]


def import_trial(
    tallies: list[OrderTally], failures: Sequence[Failure], doubled: list[DuplicateLibrary]
) -> ImportTrial:
    tested = {tally.confirmation.verdict: tally for tally in tallies if tally.confirmation}
    safe, unproven = tested.get("confirmed"), tested.get("inconclusive")
    worst = max(reversed(tallies), key=lambda tally: (tally.rate, tally.runs))
    findings: list[Finding] = []
    for failure in sorted(failures, key=lambda one: -_occurrences(one, tallies)):
        findings += _explain(failure, tallies, safe)
    findings += _version_mixes(doubled, {one.id for one in findings})
    if not failures:
        summary = f"No crash or hang in {sum(tally.runs for tally in tallies)} fresh interpreters."
    else:
        summary = f"`{_statement(worst)}` failed {worst.score}: {worst.usual_ending}."
        summary += _verdict_on_orders(tallies, safe, unproven)
    if safe and safe.confirmation:
        findings[0].evidence.append(safe.confirmation.evidence("the safe order", "the worst"))
    if unproven:
        observed = f"`{_statement(unproven)}` never failed"
        findings.append(inconclusive(observed, unproven, "this order", "the worst"))
    if not findings:
        advice = "A rarer crash needs a larger `--repeat`. For one that needs more than the "
        advice += "imports: `ucxdiag try --repeat 10 -- python SCRIPT`."
        findings.append(finding("no-fault", summary=summary, next_step=advice))
    return ImportTrial(
        summary=summary,
        findings=most_severe_first(findings),
        safe_order=safe.modules if safe else None,
        every_order=len(tallies[-1].modules) <= EVERY_ORDER_UP_TO,
        runs=tallies,
        duplicates=doubled,
    )


def _verdict_on_orders(
    tallies: list[OrderTally], safe: OrderTally | None, unproven: OrderTally | None
) -> str:
    if safe:
        return f" Safe order: `{_statement(safe)}` ({safe.score} failed)."
    if unproven:
        return " Too few runs failed to call any order safe."
    return " No order that was tried is safe." if len(tallies) > 1 else ""


def _explain(failure: Failure, tallies: list[OrderTally], safe: OrderTally | None) -> list[Finding]:
    attempt = failure.attempt
    struck = [tally for tally in tallies if attempt.failure in tally.endings]
    evidence = [
        f"{_statement(tally)}: {attempt.failure} in {tally.endings[str(attempt.failure)]} of "
        f"{tally.runs} runs"
        for tally in struck[:_ORDERS_QUOTED]
    ]
    step = _next_step(attempt, struck[0], safe)
    reading = failure.readings[0]
    if attempt.ucx_loaded and names_a_cause(reading) and reading.id != "exit-order-crash":
        return [replace(reading, evidence=evidence + reading.evidence)]
    if attempt.last_line and attempt.fault != "exit-crash":
        evidence.append(f"Last output: {attempt.last_line}")
    summary = _what_happened(attempt, struck, tallies, proven=safe is not None)
    two_ucx = [one for one in duplicates(attempt.libraries) if is_ucx(one.name)]
    if two_ucx and len(struck[0].modules) > 1 and attempt.fault != "exit-crash":
        summary += " Two builds of UCX were loaded in that process, which is the likely cause."
        evidence += _copies(two_ucx)
        return [finding("ucx-version-mix", summary=summary, evidence=evidence, next_step=step)]
    kind = "exit-order-crash" if attempt.fault == "exit-crash" else "not-ucx"
    if not attempt.ucx_loaded:
        summary += " It is not UCX's fault: UCX was never loaded."
    elif reading.id != "unrecognised-failure" and not is_guess(reading):
        summary += " UCX was loaded, but the output shows that it is not UCX's fault."
        evidence += reading.evidence
    else:
        summary += " UCX was loaded, and the output neither blames nor clears it."
        kind = "unrecognised-failure" if kind == "not-ucx" else kind
        return [finding(kind, summary=summary, evidence=evidence, next_step=step, layer="")]
    return [finding(kind, summary=summary, evidence=evidence, next_step=step)]


def _what_happened(
    attempt: Attempt, struck: list[OrderTally], tallies: list[OrderTally], *, proven: bool
) -> str:
    event = {
        "exit-crash": "The imports succeed, then the interpreter crashes at exit",
        "exit-hang": "The imports succeed, then the interpreter hangs at exit",
        "import-crash": f"The interpreter crashes during the import of {attempt.module}",
        "import-hang": f"The import of {attempt.module} does not end within the timeout",
        "import-error": f"The import of {attempt.module} raises an exception",
    }[str(attempt.fault)]
    if alone := [tally.modules[0] for tally in struck if len(tally.modules) == 1]:
        return f"{event}, even with {' or '.join(alone)} alone."
    if proven and (pair := guilty_pair([one for one in tallies if len(one.modules) > 1])):
        return f"{event}, when {pair[0]} is imported before {pair[1]}."
    return f"{event}. That was never seen with one module alone."


def _next_step(attempt: Attempt, struck: OrderTally, safe: OrderTally | None) -> str:
    advice = f"Start your program with `{_statement(safe)}`. " if safe else ""
    program = f"-c '{_statement(struck)}'"
    if attempt.fault == "import-error":
        return f"{advice}For the traceback: `python {program}`."
    if attempt.ending.status is None:
        return (
            f"{advice}If it is only slow, raise `--timeout`. To see where it waits, press Ctrl-C "
            f"in `gdb -ex run -ex bt --args python {program}`."
        )
    return f"{advice}To see which library crashes: `gdb -ex run -ex bt --args python {program}`."


def _version_mixes(doubled: list[DuplicateLibrary], reported: set[str]) -> Iterator[Finding]:
    for kind, belongs in (("ucx-version-mix", is_ucx), ("library-version-mix", is_gpu_or_mpi)):
        found = [one for one in doubled if belongs(one.name)]
        if found and kind not in reported:
            names = ", ".join(one.name for one in found)
            yield finding(
                kind,
                severity="warning",
                summary=f"One process loads different builds of {names}. Each build keeps its own "
                "state, which can cause a crash once objects pass between them.",
                evidence=_copies(found),
                next_step="Install packages that were built against the same version.",
            )


def _copies(doubled: list[DuplicateLibrary]) -> list[str]:
    return [
        f"{copy.module or 'Python itself'} loads {copy.path}"
        for library in doubled
        for copy in library.copies
    ]


def _occurrences(failure: Failure, tallies: list[OrderTally]) -> int:
    return sum(tally.endings.get(str(failure.attempt.failure), 0) for tally in tallies)


def _statement(tally: OrderTally) -> str:
    return f"import {', '.join(tally.modules)}"


def guilty_pair(tallies: Sequence[OrderTally]) -> tuple[str, str] | None:
    """Two modules that come in this order in every order that failed, and in no other."""
    for first, second in permutations(tallies[0].modules, 2):
        if all(
            (tally.modules.index(first) < tally.modules.index(second)) == bool(tally.failures)
            for tally in tallies
        ):
            return first, second
    return None
