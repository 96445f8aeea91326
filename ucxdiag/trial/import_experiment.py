"""The runs of `imports`: each module alone, each order, and then a test of an order that passed."""

from collections.abc import Sequence
from itertools import permutations

from ucxdiag.errors import UserError
from ucxdiag.fix.confirmation import confirm, count_runs_per_side, repeat_needed
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import Confirmation
from ucxdiag.model.trial import (
    DuplicateLibrary,
    ImportFailure,
    ImportTrial,
    OrderTally,
    is_guess,
)
from ucxdiag.process.runner import Runner
from ucxdiag.trial.import_findings import FailureSample, conclude_imports
from ucxdiag.trial.interpreter import Attempt, attempt_imports
from ucxdiag.trial.libraries import find_duplicates
from ucxdiag.trial.output import explain_failed_run
from ucxdiag.trial.reporting import show_progress

MAX_MODULES = 12
_MAX_MODULES_FOR_EVERY_ORDER = 4
#: Each hang costs a whole timeout, so an order is not repeated after this many.
_MAX_HANGS = 2


class ImportExperiment:
    """Finds the orders in which importing some modules fails, and one in which it does not."""

    def __init__(self, runner: Runner, python: str, repeat: int) -> None:
        self._runner = runner
        self._python = python
        self._repeat = repeat
        self._samples: dict[ImportFailure, FailureSample] = {}
        self._duplicates: dict[str, DuplicateLibrary] = {}

    async def run(self, modules: tuple[str, ...]) -> ImportTrial:
        """Make all the runs, and return what they show."""
        alone = [OrderTally(modules=(module,)) for module in modules]
        for tally in alone:
            await self._check_importable(tally)
        together = [OrderTally(modules=order) for order in list_orders(modules) if len(order) > 1]
        tallies = alone + together
        for number, tally in enumerate(tallies, 1):
            while tally.runs < self._repeat and tally.hangs < _MAX_HANGS:
                await self._run_and_count(tally)
            _show_score(f"[{number}/{len(tallies)}]", tally)
        worst = max(together + alone, key=lambda tally: tally.rate)
        if worst.failures:
            await self._confirm_a_safe_order(together, worst)
        return conclude_imports(
            tallies,
            list(self._samples.values()),
            list(self._duplicates.values()),
            every_order=len(modules) <= _MAX_MODULES_FOR_EVERY_ORDER,
        )

    async def _check_importable(self, tally: OrderTally) -> None:
        failure = await self._run_and_count(tally)
        if failure and failure.fault == "import-error":
            reason = self._samples[failure].attempt.last_line or "it calls sys.exit"
            raise UserError(f"{self._python} cannot import {tally.modules[0]}: {reason}")

    async def _confirm_a_safe_order(self, orders: list[OrderTally], worst: OrderTally) -> None:
        """Test the orders that never failed against the worst, until one is not refuted."""
        for candidate in orders:
            if not candidate.failures:
                show_progress(f"checking that {', '.join(candidate.modules)} was not just lucky")
                candidate.confirmation = await self._confirm(candidate, worst)
                _show_score(f"{candidate.confirmation.verdict}:", candidate)
                if candidate.confirmation.verdict != "refuted":
                    return

    async def _confirm(self, candidate: OrderTally, worst: OrderTally) -> Confirmation:
        async def passes(is_candidate: bool, _turn: object) -> bool:
            return await self._run_and_count(candidate if is_candidate else worst) is None

        confirmation = await confirm(passes, count_runs_per_side(self._repeat))
        if confirmation.verdict == "inconclusive":
            confirmation.repeat_needed = repeat_needed(self._repeat, worst.rate)
        return confirmation

    async def _run_and_count(self, tally: OrderTally) -> ImportFailure | None:
        """Run a tally's order once, and keep the run as a sample if it failed in a new way."""
        log = self._runner.scratch / "output"
        attempt = await attempt_imports(self._runner, self._python, tally.modules, log)
        failure = attempt.failure
        tally.count(failure)
        for duplicate in find_duplicates(attempt.libraries):
            self._duplicates.setdefault(duplicate.name, duplicate)
        if failure and failure not in self._samples:
            cause = explain_failed_run(log, attempt.ending).findings[0]
            if attempt.ucx_loaded and failure.is_crash and is_guess(cause):
                cause = await self._explain_with_backtrace(tally.modules, attempt) or cause
            self._samples[failure] = FailureSample(failure, attempt, cause)
        return failure

    async def _explain_with_backtrace(
        self, modules: tuple[str, ...], original: Attempt
    ) -> Finding | None:
        """Repeat a crash in uncounted runs, asking for the backtrace that a recent UCX omits."""
        log = self._runner.scratch / "backtrace"
        for _ in range(self._repeat):
            attempt = await attempt_imports(
                self._runner, self._python, modules, log, UCX_HANDLE_ERRORS="bt"
            )
            if attempt.failure == original.failure:
                return explain_failed_run(log, attempt.ending).findings[0]
        return None


def _show_score(prefix: str, tally: OrderTally) -> None:
    show_progress(f"{prefix} {tally.statement}: {tally.score} failed")


def parse_modules(names: Sequence[str]) -> tuple[str, ...]:
    """Return the module names without repeats. Raise UserError for a bad name, or for too many."""
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise UserError(f"{name!r} is not a module name; write it as you would after `import`")
    modules = tuple(dict.fromkeys(names))
    if len(modules) > MAX_MODULES:
        raise UserError(f"{len(modules)} modules are too many; the limit is {MAX_MODULES}")
    return modules


def list_orders(modules: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Return the orders in which to import all the modules, beginning with the given one.

    With too many modules for every order, these are each rotation and its reverse. That puts every
    module first and last, and any three of them in all six orders.
    """
    if len(modules) <= _MAX_MODULES_FOR_EVERY_ORDER:
        return list(permutations(modules))
    rotations = [modules[start:] + modules[:start] for start in range(len(modules))]
    return rotations + [rotation[::-1] for rotation in rotations]
