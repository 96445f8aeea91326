"""The guard's trial: whether it can stand in for the part of a fix that turns UCX's cache off.

`matrix` and `try` both get the guard's outcome from here. Each supplies the workloads on which the
guard has to do as well as the fix.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol

from ucxdiag.fix.search import Workload, find_fix
from ucxdiag.model.report import GuardOutcome
from ucxdiag.model.settings import Change, describe_variables


class GuardComparison(NamedTuple):
    """How one workload fared with the guard, compared with the fix."""

    #: What the guard made worse, and what it left that the fix helps, each named for a message.
    made_worse: str = ""
    left_unfixed: str = ""
    #: False if something that the fix helps could not be run with the guard.
    all_ran: bool = True
    #: The line in which the guard said that it could not work as usual, if it printed one.
    notice: str = ""


class GuardTest(Protocol):
    """One workload on which the guard has to do as well as the fix."""

    @property
    def workload(self) -> Workload:
        """The workload on which the guard is compared with the fix."""

    @property
    def location(self) -> str:
        """Where it is run, as the end of a sentence (" under srun"). It may be empty."""

    @property
    def needs_confirmation(self) -> bool:
        """Whether a cure here has to be confirmed by fresh runs, because the fix's was."""

    async def compare_with_fix(self, change: Change) -> GuardComparison:
        """Run the workload under a change that has the guard, unless that has been done."""

    async def guard_adds_cure(self, change: Change) -> bool:
        """Whether the change cures something that it does not cure without the guard."""


class GuardResult(NamedTuple):
    """The outcome of the guard's trial."""

    outcome: GuardOutcome
    #: The outcome and its reason, for people.
    summary: str
    #: The guard, together with the variables that it was tried with.
    change: Change = Change()
    #: If it is proved, the first workload whose confirmation runs proved it.
    proved_on: Workload | None = None


def not_tried(reason: str) -> GuardResult:
    """Return the result for a guard that could not be tried. `reason` is a clause."""
    return GuardResult("not-tried", f"The guard was not tried: {reason.rstrip('.')}.")


async def try_guard(
    main: GuardTest,
    fix: Change,
    replaced: Sequence[str],
    find_other_tests: Callable[[Change], Awaitable[Sequence[GuardTest]]] | None = None,
) -> GuardResult:
    """Try the guard in place of the `replaced` variables of a fix, together with the rest of it.

    The guard is proved if it cures something in `main`, does as well as the fix in every test, and
    passes the same confirmation as any fix. `find_other_tests` may start processes, so it is
    called only once `main` has passed.
    """
    change = fix.without(*replaced) | Change(guard=True)
    trial = _Trial(main, change)
    try:
        await trial.require_as_good_as_fix(main)
        others = await find_other_tests(change) if find_other_tests else []
        for test in others:
            await trial.require_as_good_as_fix(test)
        proved_on = await trial.confirm([main, *others])
    except _NotProved as failure:
        return GuardResult(failure.outcome, trial.with_notice(failure.summary), change)
    summary = "The guard was verified on fresh processes."
    if replaced:
        variables = describe_variables({name: fix.variables[name] for name in replaced})
        summary = f"In place of {variables}, the guard was verified to cure the same failures."
    return GuardResult("proved", trial.with_notice(summary), change, proved_on)


class _NotProved(Exception):
    def __init__(self, outcome: GuardOutcome, summary: str) -> None:
        self.outcome, self.summary = outcome, summary


class _Trial:
    """The steps of `try_guard`. Each raises _NotProved if the guard fails it."""

    def __init__(self, main: GuardTest, change: Change) -> None:
        self._main, self._change = main, change
        self._first_notice = ""

    async def require_as_good_as_fix(self, test: GuardTest) -> None:
        result = await test.compare_with_fix(self._change)
        self._first_notice = self._first_notice or result.notice
        if result.made_worse:
            harm = f"it makes {result.made_worse} worse{test.location}"
            raise _NotProved("breaks", f"Do not use the guard here: {harm}.")
        if not result.all_ran:
            raise _NotProved(
                "unconfirmed", "The guard is not verified: not all its tests could run."
            )
        if test is self._main and not await test.guard_adds_cure(self._change):
            if self._first_notice:
                raise _NotProved(
                    "stood-aside", "The guard could not work as usual, and cured nothing."
                )
            raise _NotProved("no-cure", "The guard was not seen to cure anything.")
        if result.left_unfixed:
            gap = f"it leaves {result.left_unfixed}{test.location}"
            raise _NotProved("cures-less", f"The guard cures less than the fix: {gap}.")

    async def confirm(self, tests: list[GuardTest]) -> Workload:
        """Confirm the guard wherever it cures something, and return the first such workload."""
        change, confirmed = self._change, []
        unconfirmed = _NotProved(
            "unconfirmed", "The guard seemed to help, but fresh runs did not confirm it."
        )
        for test in tests:
            if test.needs_confirmation and (await test.workload.score(change)).cured:
                found = await find_fix(test.workload, self._offer_guard)
                # The confirmation runs count too, and one failure among them withdraws a cure.
                await self.require_as_good_as_fix(test)
                if not (found and found.verified):
                    raise unconfirmed
                confirmed.append(test.workload)
        if not confirmed:
            raise unconfirmed
        return confirmed[0]

    async def _offer_guard(self) -> AsyncIterator[Change]:
        yield self._change

    def with_notice(self, summary: str) -> str:
        return f'{summary} It said: "{self._first_notice}"' if self._first_notice else summary
