"""The result of `watch`, as text and as JSON."""

import msgspec

from ucxdiag.model.watch import RankStack, Watched
from ucxdiag.render.findings import findings_json, findings_text
from ucxdiag.text import first_sentence, printable, rank_words, shortened, wrap

_MOST_STACKS, _MOST_FRAMES = 4, 24


def watched_text(watched: Watched) -> str:
    headline = f"{watched.status.upper()}: {watched.summary}"
    blocks = ["\n".join(wrap(headline))]
    if watched.findings:
        ending = wrap(f"Verdict: {watched.status.upper()}. {first_sentence(watched.summary)}.")
        ending += (line for step in watched.advice for line in wrap(step, keep_commands=True))
        blocks += [findings_text(watched.findings), stacks_text(watched.stacks), "\n".join(ending)]
    return "\n\n".join(filter(None, blocks))


def stacks_text(stacks: list[RankStack]) -> str:
    """Ranks in one place share a stack. The rarest come first, as the likeliest culprits."""
    groups: dict[object, list[RankStack]] = {}
    for stack in stacks:
        groups.setdefault((stack.call, *stack.at), []).append(stack)
    lines = []
    for alike in sorted(groups.values(), key=len)[:_MOST_STACKS]:
        shown = f" (the stack of rank {alike[0].rank})" if alike[1:] else ""
        lines += wrap(f"When time ran out, {rank_words(one.rank for one in alike)}{shown}:")
        lines += (f"  {shortened(printable(one), 75)}" for one in alike[0].stack[:_MOST_FRAMES])
    if len(groups) > _MOST_STACKS:
        lines.append("The JSON has every rank's stack.")
    return "\n".join(lines)


def watched_json(watched: Watched) -> str:
    return findings_json(**msgspec.structs.asdict(watched))
