"""Laying out text for people: wrapping it, making it safe to print, and small phrases.

Any package may import this, workers included, so it imports nothing of ucxdiag's.
"""

import re
import signal
import sys
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

WIDTH = 80
_COMMAND = re.compile("`[^`]*`")
#: Stands for a space that must not break. `printable` escapes any real NUL first.
_NO_BREAK = "\0"
_NUMBERED = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)


def wrap(
    text: str,
    first: str = "",
    rest: str = "",
    *,
    width: int = WIDTH,
    break_words: bool = False,
    keep_commands: bool = False,
) -> list[str]:
    """Wrap text into printable lines, indented with `first` and then with `rest`.

    A long word overhangs unless `break_words` is set, so that a path can be copied.
    `keep_commands` treats what stands in backticks as one word.
    """
    text = printable(text)
    if keep_commands:
        text = _COMMAND.sub(lambda command: command[0].replace(" ", _NO_BREAK), text)
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=break_words,
        break_on_hyphens=False,
    )
    return [line.replace(_NO_BREAK, " ") for line in lines]


def printable(text: str) -> str:
    """Return the text as one line, escaping what could move a cursor, hide text or break XML."""
    return text if text.isprintable() else "".join(map(_escape_if_unsafe, text))


def _escape_if_unsafe(character: str) -> str:
    harmless = character.isprintable() or unicodedata.category(character) == "Zs"
    return character if harmless else ascii(character)[1:-1]


def printable_lines(text: str) -> str:
    """Apply `printable` to each line of a log, keeping the line breaks."""
    return "\n".join(printable(line.expandtabs()) for line in re.split(r"\r?\n", text))


def print_message(message: str) -> None:
    """Print one of ucxdiag's own messages on standard error. It may quote any text of a user's."""
    print(f"ucxdiag: {printable_lines(message)}", file=sys.stderr, flush=True)


def shorten(text: str, limit: int) -> str:
    """Return at most `limit` characters of the text, with "..." where it was cut."""
    return text if len(text) <= limit else f"{text[:limit]}..."


def first_sentence(text: str) -> str:
    """Return the text's first sentence, without its full stop."""
    return re.split(r"\.(?: |$)", text)[0]


def capitalise(text: str) -> str:
    """Return the text with a capital first letter, and the rest as it is."""
    return text[:1].upper() + text[1:]


def quote_value(value: object) -> str:
    """Return a user's value as an error message may quote it: escaped and short."""
    return shorten(repr(value), 70)


def format_count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 cell" or "1,200 cells"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def join_names(names: Iterable[str], limit: int = 12) -> str:
    """Join the distinct names with commas, and only count those beyond `limit`."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - limit:,} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + more


def format_size(size: int) -> str:
    """Return a size in the largest unit that divides it, such as "64 KiB" or "1000 B"."""
    for unit, bits in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size and size % (1 << bits) == 0:
            return f"{size >> bits} {unit}"
    return f"{size} B"


def format_amount(size: int) -> str:
    """Return an amount of data roughly, such as "41.2 GB" or "512 B"."""
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} B"


def signal_name(number: int) -> str:
    """Return a name such as "SIGSEGV", or "signal 99" for an unknown number."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def format_hosts(names: Sequence[str]) -> str:
    """Return a phrase such as `gpu[001-004] (4 hosts)`, cut short if it is too long to read."""
    ranges = shorten(format_hostlist(names), 300)
    return ranges if len(names) < 3 else f"{ranges} ({format_count(len(names), 'host')})"


def format_ranks(ranks: Iterable[int]) -> str:
    """Return a phrase such as "rank 3" or "ranks 0-2,5"."""
    return format_numbers("rank", ranks)


def format_numbers(noun: str, numbers: Iterable[int]) -> str:
    """Return a phrase such as "GPU 3" or "GPUs 0-2,5"."""
    distinct = set(map(str, numbers))
    return f"{noun}{'s' if len(distinct) > 1 else ''} {format_hostlist(distinct).strip('[]')}"


def format_hostlist(names: Iterable[str]) -> str:
    """Return a Slurm host list: `gpu001 gpu002 gpu004 login` becomes `gpu[001-002,004],login`."""
    numbers_by_pattern: dict[tuple[str, str], list[str]] = defaultdict(list)
    parts = []
    for name in set(names):
        if match := _NUMBERED.fullmatch(name):
            numbers_by_pattern[match[1], match[3]].append(match[2])
        else:
            parts.append(name)
    for (prefix, suffix), numbers in numbers_by_pattern.items():
        inner = numbers[0] if len(numbers) == 1 else f"[{','.join(_join_into_ranges(numbers))}]"
        parts.append(f"{prefix}{inner}{suffix}")
    return ",".join(sorted(parts))


def _join_into_ranges(numbers: list[str]) -> Iterable[str]:
    ordered = sorted(numbers, key=lambda digits: (len(digits), digits))
    # Consecutive numbers of one width all differ from their index by the same amount.
    for _, run in groupby(enumerate(ordered), lambda item: (len(item[1]), int(item[1]) - item[0])):
        first, *rest = (digits for _, digits in run)
        yield f"{first}-{rest[-1]}" if rest else first
