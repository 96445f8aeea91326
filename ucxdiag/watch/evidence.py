"""Wording for the evidence of any check: places in the program, and what several ranks did."""

from collections import defaultdict
from collections.abc import Iterable

from ucxdiag.text import format_ranks

#: The next step wherever what was seen settles nothing.
TRY_SETTINGS = "To see whether any UCX setting matters: `ucxdiag try -- COMMAND`."
_MAX_LINES = 8


def describe_locations(locations: list[str]) -> str:
    """Return a phrase such as "at halo.c:9, from main.c:30", given the innermost place first."""
    return f"at {', from '.join(locations)}" if locations else "at an unknown place"


def describe_by_rank(observations: Iterable[tuple[int, str]]) -> list[str]:
    """Return lines of evidence from pairs of a rank and a phrase for what it did.

    Ranks that did the same share a line. The rarest come first, as the likeliest culprits.
    """
    ranks: dict[str, set[int]] = defaultdict(set)
    for rank, phrase in observations:
        ranks[phrase].add(rank)
    rarest_first = sorted(ranks, key=lambda phrase: len(ranks[phrase]))
    lines = [f"{format_ranks(ranks[phrase]).capitalize()}: {phrase}." for phrase in rarest_first]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"And {len(lines) - _MAX_LINES:,} more."]
    return lines
