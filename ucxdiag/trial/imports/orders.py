"""Which orders to import some modules in, and what the failing ones have in common."""

from collections.abc import Sequence
from itertools import permutations

from ucxdiag.model.errors import UserError
from ucxdiag.model.trial import OrderTally

EVERY_ORDER_UP_TO = 4
MAX_MODULES = 12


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


def guilty_pair(tallies: Sequence[OrderTally]) -> tuple[str, str] | None:
    """Two modules that come in this order in every order that failed, and in no other."""
    for first, second in permutations(tallies[0].modules, 2):
        if all(
            (tally.modules.index(first) < tally.modules.index(second)) == bool(tally.failures)
            for tally in tallies
        ):
            return first, second
    return None
