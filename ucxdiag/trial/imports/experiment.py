"""Import the modules alone and in each order, then put an order that looks safe to the test."""

from ucxdiag.model.errors import UserError
from ucxdiag.model.finding import Finding
from ucxdiag.model.trial import DuplicateLibrary, ImportTrial, OrderTally, is_guess
from ucxdiag.trial import progress
from ucxdiag.trial.imports import interpreter, libraries
from ucxdiag.trial.imports.conclusion import Failure, conclude
from ucxdiag.trial.imports.orders import orders
from ucxdiag.trial.logs import explain_run
from ucxdiag.trial.luck import confirm
from ucxdiag.trial.process import Runner

#: Each costs a whole timeout, so an order that hangs is not repeated in full.
_ENOUGH_HANGS = 2


class ImportExperiment:
    def __init__(self, runner: Runner, python: str, repeat: int) -> None:
        self._runner = runner
        self._python = python
        self._repeat = repeat
        self._failures: dict[str, Failure] = {}
        self._duplicates: dict[str, DuplicateLibrary] = {}

    def run(self, modules: tuple[str, ...]) -> ImportTrial:
        alone = [OrderTally(modules=(module,)) for module in modules]
        for tally in alone:
            self._check_importable(tally)
        together = [OrderTally(modules=order) for order in orders(modules) if len(order) > 1]
        tallies = alone + together
        for number, tally in enumerate(tallies, 1):
            while tally.runs < self._repeat and _hangs(tally) < _ENOUGH_HANGS:
                self._passes(tally)
            self._report(f"[{number}/{len(tallies)}]", tally)
        self._find_safe_order(together, max(together + alone, key=lambda tally: tally.rate))
        return conclude(tallies, list(self._failures.values()), list(self._duplicates.values()))

    def _check_importable(self, tally: OrderTally) -> None:
        if not self._passes(tally) and "import-error" in tally.faults:
            reason = self._failures[tally.usual_ending].attempt.last_line or "it calls sys.exit"
            raise UserError(f"{self._python} cannot import {tally.modules[0]}: {reason}")

    def _find_safe_order(self, together: list[OrderTally], worst: OrderTally) -> None:
        for candidate in together:
            if worst.failures and not candidate.failures:
                progress.report(f"checking that {', '.join(candidate.modules)} was not just lucky")
                candidate.confirmation = confirm(candidate, worst, self._passes, self._repeat)
                self._report(f"{candidate.confirmation.verdict}:", candidate)
                if candidate.confirmation.verdict != "refuted":
                    return

    def _passes(self, tally: OrderTally) -> bool:
        log = self._runner.scratch / "output"
        attempt = interpreter.attempt(self._runner, self._python, tally.modules, log)
        tally.count(attempt.failure)
        for duplicate in libraries.duplicates(attempt.libraries):
            self._duplicates.setdefault(duplicate.name, duplicate)
        if attempt.fault and attempt.failure:
            tally.faults[attempt.fault] = tally.faults.get(attempt.fault, 0) + 1
            if attempt.failure not in self._failures:
                readings = explain_run(log, attempt.ending)
                if attempt.ucx_loaded and attempt.fault.endswith("crash") and is_guess(readings[0]):
                    readings = self._read_backtrace(tally.modules, attempt.failure) or readings
                self._failures[attempt.failure] = Failure(attempt, readings)
        return attempt.fault is None

    def _read_backtrace(self, modules: tuple[str, ...], failure: str) -> list[Finding]:
        """From 1.20 UCX prints none unless asked. These runs are not counted."""
        log = self._runner.scratch / "backtrace"
        for _ in range(self._repeat):
            attempt = interpreter.attempt(
                self._runner, self._python, modules, log, UCX_HANDLE_ERRORS="bt"
            )
            if attempt.failure == failure:
                return explain_run(log, attempt.ending)
        return []

    def _report(self, prefix: str, tally: OrderTally) -> None:
        progress.report(f"{prefix} import {', '.join(tally.modules)}: {tally.score} failed")


def _hangs(tally: OrderTally) -> int:
    return tally.faults.get("import-hang", 0) + tally.faults.get("exit-hang", 0)
