"""The words that make a line deep in a long log worth parsing. Every error has one.

Only the first four characters of each count, in any letter case, and anything that is not a letter
counts as a space. That lets a whole block be searched for all of them in one pass.
"""

import string
import zlib

import numpy as np

_WORDS = """
    error fail fatal fault abort assert exception traceback panic critical signal sigsegv sigbus
    sigabrt sigkill sigterm sigill sigfpe sigint kill dumped exit termination cancelled timeout
    timed hang hung stuck stall deadlock denied found such cannot could unable invalid illegal
    unreachable refused reset restart corrupt mismatch wrong incorrect differ expected stale
    undefined unused unsupported incompatible available usable selected support match protection
    memory memlock locked mpool pool space alloc register context shutting destroyed version
    configured transport backtrace frozen caught bad_ oom_ free used sync stream finished complete
    done success passed sanitizer warn quota ulimit permitted fifo aware linked components
    ucx_ ucp_ uct_ ucs_ ucxx cuda gpu_ gpus device mpi_ mpirun mpiexec mpich ompi pml_ rank gdr_
    ibv_ ipc_ shm_ rmm_ cupy cudf cuarray cuipc cumem cuctx torch dask julia java vram managed
    hook rcache dmabuf readv hctr hugectr xgboost thrust module kokkos gtl_ nixl leak stop halo
    misaligned return rkey remote empty progress watchdog equal checksum tensor openfabrics help
    zero segmentation interrupt keyboard severe smashing what crashed garbage
    insufficient connect pmix orte prte address inconsistent atomic aligned gpudirect devx pkey
    xferreq nccl plugin copies rocm rma_ flushed destroyed errno driver html suites
"""
#: A byte table that lowers letters and turns everything else into a space.
_FOLD = bytes(
    ord(chr(byte).lower()) if chr(byte) in string.ascii_letters else 32 for byte in range(256)
)
_KEYWORDS = tuple(sorted({word[:4].encode().translate(_FOLD) for word in _WORDS.split()}))
#: Longer lines are judged in pieces of this size.
_PIECE_SIZE = 1024
#: Larger arrays than this would leave the processor's cache, and be mapped afresh each time.
_STRIDE = 12_000
#: These two make a multiplicative hash of four bytes, small enough to index a table.
_MULTIPLIER = np.uint32(0x9E3779B1)
_SHIFT = np.uint32(15)
#: Each keyword as a 32-bit number.
_CODES = np.sort(np.frombuffer(b"".join(_KEYWORDS), "<u4"))
#: The sum of these over a line's keywords identifies that set of keywords.
_WEIGHTS = np.array([zlib.crc32(word.tobytes()) for word in _CODES], np.int64)
_IS_KEYWORD_HASH = np.zeros(1 << (32 - int(_SHIFT)), bool)
_IS_KEYWORD_HASH[(_CODES * _MULTIPLIER) >> _SHIFT] = True


def find_keyword_lines(block: bytes, known: set[int]) -> list[list[int]]:
    """Return [index, start, end, hash of its keywords] for each line that has keywords.

    Lines whose hash is `known` are left out.
    """
    # Find the position of every keyword: first by hash, then exactly.
    folded = (block + b"   ").translate(_FOLD)
    words = np.ndarray((len(block),), "<u4", folded, strides=(1,))
    is_candidate = np.empty(len(block), bool)
    for start in range(0, len(block), _STRIDE):
        hashes = words[start : start + _STRIDE].copy()
        hashes *= _MULTIPLIER
        hashes >>= _SHIFT
        is_candidate[start : start + _STRIDE] = _IS_KEYWORD_HASH.take(hashes)
    positions = np.flatnonzero(is_candidate)
    found = words[positions]
    keyword_indices = np.searchsorted(_CODES, found) % len(_CODES)
    exact = _CODES[keyword_indices] == found
    positions, keyword_indices = positions[exact], keyword_indices[exact]
    if not len(positions):
        return []

    # Group the positions by the line, or the piece of a long line, that they are in.
    breaks = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    lines = np.searchsorted(breaks, positions)
    starts = np.append(0, breaks + 1)[lines]
    starts += (positions - starts) // _PIECE_SIZE * _PIECE_SIZE
    firsts = np.flatnonzero(np.diff(starts, prepend=-1))
    lines, starts = lines[firsts], starts[firsts]
    ends = np.minimum(np.append(breaks, len(block))[lines], starts + _PIECE_SIZE)
    keywords = np.add.reduceat(_WEIGHTS[keyword_indices], firsts)
    wanted = np.isin(keywords, list(set(np.unique(keywords).tolist()) - known))
    pieces: list[list[int]] = np.column_stack((lines, starts, ends, keywords))[wanted].tolist()
    return pieces
