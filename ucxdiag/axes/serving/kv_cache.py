"""Moving a KV cache: thousands of small blocks within one registration, on a thread pool."""

from ucxdiag.axes.exercise import Exercise
from ucxdiag.axes.records import EVERY_PRESET, KIB, FailureSignature, Operation
from ucxdiag.axes.timing import time_rounds
from ucxdiag.axes.transports.nixl import Nixl, NixlWindow

#: NIXL gives a thread at least 1024 descriptors, so this many keep all of vLLM's four busy.
_BLOCKS = 4096
#: One layer's keys for 16 tokens, with 4 heads of 128 16-bit numbers on a GPU.
_BLOCK_BYTES = 16 * KIB
#: Blocks are taken at these odd strides, so that each is taken once and NIXL can merge none.
_SOURCE_STRIDE, _TARGET_STRIDE = 1237, 2731


def time_kv_cache(exercise: Exercise) -> list[float]:
    """Read side 0's blocks into other places on side 1. Return each round's seconds per cache."""
    nixl, (cache,) = exercise.transport, exercise.buffers
    assert isinstance(nixl, Nixl)
    sources = [index * _SOURCE_STRIDE % _BLOCKS for index in range(_BLOCKS)]
    targets = [index * _TARGET_STRIDE % _BLOCKS for index in range(_BLOCKS)]
    expected = exercise.make_payload(cache.size, 0)
    if exercise.side == 0:
        cache.write(expected)
    else:
        in_target_order = sorted(range(_BLOCKS), key=targets.__getitem__)
        starts = (sources[index] * _BLOCK_BYTES for index in in_target_order)
        expected = b"".join(expected[start : start + _BLOCK_BYTES] for start in starts)
        cache.poison(expected)
    exercise.begin_message(cache.size)
    window = NixlWindow(nixl, cache)
    local, remote = window.prepare_blocks(_BLOCK_BYTES)

    def read_cache(_number: int = 0) -> None:
        nixl.barrier()
        if exercise.side == 1:
            nixl.complete(nixl.agent.make_prepped_xfer("READ", local, targets, remote, sources))
        nixl.barrier()

    # The first transfer is checked by itself, since the next would fill in a block that it lost.
    read_cache()
    cache.verify(expected)
    if exercise.side == 1:
        cache.poison(expected)
    seconds = time_rounds(exercise, read_cache)
    cache.verify(expected)
    for blocks in (local, remote):
        nixl.agent.release_dlist_handle(blocks)
    window.close()
    return seconds


@Operation(
    "kv-cache",
    "Times a READ of 4096 scattered blocks of 16 KiB within one registration, from prepared "
    "descriptor lists and on four threads, as vLLM does",
    programs="inference servers that move a KV cache, such as vLLM",
    label="vLLM's block lists",
    presets=EVERY_PRESET,
    plain_memory_only=True,
    transports=("nixl",),
    sizes=(_BLOCKS * _BLOCK_BYTES,),
    one_sided=True,
    moves_as="get",
    thread_pool=True,
    timing=time_kv_cache,
    measures="bandwidth",
    failure_signature=FailureSignature("kv-transfer-failed"),
)
def move_kv_cache(exercise: Exercise) -> list[float]:
    """Check and time the transfer of a cache, and return each round's seconds."""
    return time_kv_cache(exercise)
