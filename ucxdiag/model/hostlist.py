"""Host names collapsed into ranges, as Slurm writes them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)


def collapse(names: Iterable[str]) -> str:
    """`gpu001 gpu002 gpu004 login` becomes `gpu[001-002,004],login`."""
    families: dict[tuple[str, str], list[str]] = defaultdict(list)
    parts = []
    for name in set(names):
        if match := _NUMBERED.fullmatch(name):
            families[match[1], match[3]].append(match[2])
        else:
            parts.append(name)
    for (prefix, suffix), numbers in families.items():
        inner = numbers[0] if len(numbers) == 1 else f"[{','.join(_ranges(numbers))}]"
        parts.append(f"{prefix}{inner}{suffix}")
    return ",".join(sorted(parts))


def _ranges(numbers: list[str]) -> Iterable[str]:
    ordered = sorted(numbers, key=lambda digits: (len(digits), digits))
    for _, run in groupby(enumerate(ordered), lambda item: (len(item[1]), int(item[1]) - item[0])):
        first, *rest = (digits for _, digits in run)
        yield f"{first}-{rest[-1]}" if rest else first
