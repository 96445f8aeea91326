"""Finding every keyword in a block at once, which regular expressions are far too slow for."""

import zlib

import numpy as np

from ucxdiag.diagnosis.logs.keywords import FOLD, KEYWORDS

#: Longer lines are judged in pieces of this size.
_PIECE = 1024
#: Larger arrays than this would leave the processor's cache, and be mapped afresh each time.
_STRIDE = 12_000
_MULTIPLIER = np.uint32(0x9E3779B1)
_SHIFT = np.uint32(15)

_WORDS = np.sort(np.frombuffer(b"".join(KEYWORDS), "<u4"))
_WEIGHTS = np.array([zlib.crc32(word.tobytes()) for word in _WORDS], np.int64)
_MAYBE = np.zeros(1 << (32 - int(_SHIFT)), bool)
_MAYBE[(_WORDS * _MULTIPLIER) >> _SHIFT] = True


def keyword_pieces(block: bytes, known: set[int]) -> list[list[int]]:
    """For each line with keywords: its index, start and end, and a hash of those keywords.

    Lines whose hash is `known` are left out.
    """
    folded = (block + b"   ").translate(FOLD)
    words = np.ndarray((len(block),), "<u4", folded, strides=(1,))
    maybe = np.empty(len(block), bool)
    for start in range(0, len(block), _STRIDE):
        hashes = words[start : start + _STRIDE].copy()
        hashes *= _MULTIPLIER
        hashes >>= _SHIFT
        maybe[start : start + _STRIDE] = _MAYBE.take(hashes)
    positions = np.flatnonzero(maybe)
    found = words[positions]
    which = np.searchsorted(_WORDS, found) % len(_WORDS)
    exact = _WORDS[which] == found
    positions, which = positions[exact], which[exact]
    if not len(positions):
        return []

    breaks = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    lines = np.searchsorted(breaks, positions)
    starts = np.append(0, breaks + 1)[lines]
    starts += (positions - starts) // _PIECE * _PIECE
    firsts = np.flatnonzero(np.diff(starts, prepend=-1))
    lines, starts = lines[firsts], starts[firsts]
    ends = np.minimum(np.append(breaks, len(block))[lines], starts + _PIECE)
    keywords = np.add.reduceat(_WEIGHTS[which], firsts)
    wanted = np.isin(keywords, list(set(np.unique(keywords).tolist()) - known))
    pieces: list[list[int]] = np.column_stack((lines, starts, ends, keywords))[wanted].tolist()
    return pieces
