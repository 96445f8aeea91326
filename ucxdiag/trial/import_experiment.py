"""Import the modules alone and in each order, then put an order that looks safe to the test."""

from collections.abc import Sequence
from itertools import permutations

from ucxdiag.errors import UserError
from ucxdiag.fix.confirmation import confirm, repeat_needed, turns_for
from ucxdiag.model.finding import Finding
from ucxdiag.model.settings import Confirmation
from ucxdiag.model.trial import DuplicateLibrary, ImportTrial, OrderTally, is_guess
from ucxdiag.process.runner import Runner
from ucxdiag.trial import interpreter
from ucxdiag.trial.import_findings import EVERY_ORDER_UP_TO, Failure, import_trial
from ucxdiag.trial.interpreter import duplicates
from ucxdiag.trial.output import explain_run, show_progress

#: Each costs a whole timeout, so an order that hangs is not repeated in full.
_ENOUGH_HANGS = 2
MAX_MODULES = 12


class ImportExperiment:
    def __init__(self, runner: Runner, python: str, repeat: int) -> None:
        self._runner = runner
        self._python = python
        self._repeat = repeat
        self._failures: dict[str, Failure] = {}
        self._duplicates: dict[str, DuplicateLibrary] = {}

    async def run(self, modules: tuple[str, ...]) -> ImportTrial:
        alone = [OrderTally(modules=(module,)) for module in modules]
        for tally in alone:
            await self._check_importable(tally)
        together = [OrderTally(modules=order) for order in orders(modules) if len(order) > 1]
        tallies = alone + together
        for number, tally in enumerate(tallies, 1):
            while tally.runs < self._repeat and _hangs(tally) < _ENOUGH_HANGS:
                await self._passes(tally)
            self._report(f"[{number}/{len(tallies)}]", tally)
        await self._find_safe_order(together, max(together + alone, key=lambda tally: tally.rate))
        return import_trial(tallies, list(self._failures.values()), list(self._duplicates.values()))

    async def _check_importable(self, tally: OrderTally) -> None:
        if not await self._passes(tally) and "import-error" in tally.faults:
            reason = self._failures[tally.usual_ending].attempt.last_line or "it calls sys.exit"
            raise UserError(f"{self._python} cannot import {tally.modules[0]}: {reason}")

    async def _find_safe_order(self, together: list[OrderTally], worst: OrderTally) -> None:
        for candidate in together:
            if worst.failures and not candidate.failures:
                show_progress(f"checking that {', '.join(candidate.modules)} was not just lucky")
                candidate.confirmation = await self._confirm(candidate, worst)
                self._report(f"{candidate.confirmation.verdict}:", candidate)
                if candidate.confirmation.verdict != "refuted":
                    return

    async def _confirm(self, candidate: OrderTally, worst: OrderTally) -> Confirmation:
        result = await confirm(
            lambda changed, _: self._passes(candidate if changed else worst),
            turns_for(self._repeat),
        )
        if result.verdict == "inconclusive":
            result.repeat_needed = repeat_needed(self._repeat, worst.rate)
        return result

    async def _passes(self, tally: OrderTally) -> bool:
        log = self._runner.scratch / "output"
        attempt = await interpreter.attempt_imports(self._runner, self._python, tally.modules, log)
        tally.count(attempt.failure)
        for duplicate in duplicates(attempt.libraries):
            self._duplicates.setdefault(duplicate.name, duplicate)
        if attempt.fault and attempt.failure:
            tally.faults[attempt.fault] = tally.faults.get(attempt.fault, 0) + 1
            if attempt.failure not in self._failures:
                readings = explain_run(log, attempt.ending)
                crashed = attempt.fault in ("import-crash", "exit-crash")
                if attempt.ucx_loaded and crashed and is_guess(readings[0]):
                    readings = (
                        await self._read_backtrace(tally.modules, attempt.failure) or readings
                    )
                self._failures[attempt.failure] = Failure(attempt, readings)
        return attempt.fault is None

    async def _read_backtrace(self, modules: tuple[str, ...], failure: str) -> list[Finding]:
        """From 1.20 UCX prints none unless asked. These runs are not counted."""
        log = self._runner.scratch / "backtrace"
        for _ in range(self._repeat):
            attempt = await interpreter.attempt_imports(
                self._runner, self._python, modules, log, UCX_HANDLE_ERRORS="bt"
            )
            if attempt.failure == failure:
                return explain_run(log, attempt.ending)
        return []

    def _report(self, prefix: str, tally: OrderTally) -> None:
        show_progress(f"{prefix} import {', '.join(tally.modules)}: {tally.score} failed")


def _hangs(tally: OrderTally) -> int:
    return tally.faults.get("import-hang", 0) + tally.faults.get("exit-hang", 0)


def check_modules(names: Sequence[str]) -> tuple[str, ...]:
    """The names, each once."""
    for name in names:
        if not all(part.isidentifier() for part in name.split(".")):
            raise UserError(f"{name!r} is not a module name; write it as you would after `import`")
    modules = tuple(dict.fromkeys(names))
    if len(modules) > MAX_MODULES:
        raise UserError(f"{len(modules)} modules are too many; the limit is {MAX_MODULES}")
    return modules


def orders(modules: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Orders of all the modules, the given one first.

    With many modules: each rotation and its reverse. That puts every module first and last, and
    every three of them in all six orders.
    """
    if len(modules) <= EVERY_ORDER_UP_TO:
        return list(permutations(modules))
    rotations = [modules[start:] + modules[:start] for start in range(len(modules))]
    return rotations + [rotation[::-1] for rotation in rotations]
