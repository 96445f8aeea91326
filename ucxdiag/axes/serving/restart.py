"""Killing a NIXL peer and starting another, as happens when a server's pod is replaced.

Side 0 survives. Side 1 starts each peer on its own GPU, and reads that GPU's free memory.
"""

import time
from contextlib import suppress

from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.cuda import Context, call_for_result, read_free_memory
from ucxdiag.axes.exercise import Exercise
from ucxdiag.axes.records import MIB, FailureSignature, Operation
from ucxdiag.axes.serving.peer_process import PeerProcess, WorkerLink
from ucxdiag.axes.transports.nixl import Nixl, NixlWindow, import_nixl
from ucxdiag.errors import MemoryHeld, Unavailable

#: The end of the reason for a cell in which a dead peer's memory did not come back.
MEMORY_HELD = "stayed in use after the peer was killed and removed from the agent"
#: CUDA IPC maps a whole allocation, however little of it is moved. So the peer's can have a size
#: that other processes are unlikely to allocate by chance, and its transfers still be short.
_CACHE_BYTES, _MOVED_BYTES = 850 * MIB, 2 * MIB
#: Streams and connections take a little memory too.
_TOLERANCE_BYTES = 40 * MIB
_SECONDS_TO_COME_BACK = 2
_PEERS = ("first peer", "second peer")


@Operation(
    "restart",
    "READs and WRITEs a peer's GPU memory, kills the peer with SIGKILL, and starts another. The "
    "transfers must work again, and the dead peer's memory must come back",
    programs="inference servers whose peer is killed and started again",
    label="a killed peer",
    allocator="driver",
    transports=("nixl",),
    sizes=(_MOVED_BYTES,),
    one_sided=True,
    thread_pool=True,
    exclusive=True,
    failure_signature=FailureSignature("peer-restart-failed"),
)
def restart_peer(exercise: Exercise) -> None:
    """Exchange data with a peer and kill it, and then do the same with its successor."""
    nixl = exercise.transport
    assert isinstance(nixl, Nixl)
    missing: list[int | None] = []
    for name in _PEERS:
        exercise.begin_message(_MOVED_BYTES)
        if exercise.side == 0:
            _outlive_peer(exercise, nixl, name)
            continue
        try:
            missing.append(_run_and_kill_peer(exercise, name))
        except MemoryError:
            _require_no_held_memory(missing)
            raise Unavailable("the GPU has too little free memory to start a peer on") from None
    # The survivor's connection to a peer that did not die has to work still.
    nixl.exchange_host_messages(exercise.seed)
    _require_no_held_memory(missing)
    _require_clear_readings(missing)


def _read_and_write(exercise: Exercise, window: NixlWindow, name: str) -> None:
    """Have side 0 READ the peer's buffer, as vLLM does, and then WRITE it, as SGLang does."""
    (buffer,) = exercise.buffers
    for sender in (1, 0):
        expected = exercise.prepare_buffer(buffer, sender, name)
        window.copy(sender, use_put=sender == 0)
        buffer.verify(expected)


def _outlive_peer(exercise: Exercise, nixl: Nixl, name: str) -> None:
    """Exchange data with a new peer and, once it is dead, release all that NIXL lets one."""
    other_side = nixl.peer
    nixl.meet(name)
    window = NixlWindow(nixl, exercise.buffers[0])
    _read_and_write(exercise, window, name)
    exercise.wait_for_peer()  # Now it can be killed.
    exercise.wait_for_peer()  # Now it is dead.
    # NIXL drops a peer by itself if it has noticed the loss.
    with suppress(import_nixl().nixlBind.nixlNotFoundError):
        nixl.agent.remove_remote_agent(name)
    window.close()
    nixl.peer = other_side
    exercise.wait_for_peer()


def act_as_peer() -> None:
    """Serve one buffer in a process of its own, until the process is killed."""
    link = WorkerLink()
    name, device, seed = link.order
    try:
        import_nixl()
        link.pause()
        context = Context(device)
        cache = Buffer(call_for_result("cuMemAlloc_v2", _CACHE_BYTES), _MOVED_BYTES, lambda: None)
        link.pause()
        nixl = Nixl(1, link, thread_pool=True, name=name)
        exercise = Exercise(nixl, context, [cache], lambda _: cache, seed)
        _read_and_write(exercise, NixlWindow(nixl, cache), name)
        link.pause()
    except Exception as error:
        link.fail(error)


def _run_and_kill_peer(exercise: Exercise, name: str) -> "int | None":
    """Return the bytes that a peer took from the GPU and that its death did not give back.

    The driver knows only the whole GPU's free memory. So that is read just before and after the
    peer allocates, and just before and after it dies, which leaves others little time to change it.
    The result is None if the driver did not show the allocation.
    """
    order = name, exercise.context.ordinal, exercise.seed
    peer = PeerProcess(act_as_peer, exercise.transport.channel, order)
    peer.run_to_pause()
    before_start = read_free_memory()
    peer.run_to_pause()
    taken = before_start - read_free_memory()
    peer.run_to_pause()
    exercise.wait_for_peer()
    expected_free = read_free_memory() + taken
    peer.kill()
    exercise.wait_for_peer()
    exercise.wait_for_peer()  # Now the survivor has removed it.
    deadline = time.monotonic() + _SECONDS_TO_COME_BACK
    while (missing := expected_free - read_free_memory()) > _TOLERANCE_BYTES:
        if time.monotonic() > deadline:
            break
        time.sleep(0.05)
    return missing if taken > _CACHE_BYTES - _TOLERANCE_BYTES else None


def _require_no_held_memory(missing: "list[int | None]") -> None:
    """Raise MemoryHeld if any peer left its cache behind. Some releases hold only the first's."""
    held = [size for size in missing if size and abs(size - _CACHE_BYTES) <= _TOLERANCE_BYTES]
    if held:
        peers = f"{len(held)} of {len(missing)} peers"
        raise MemoryHeld(f"for {peers}, {round(held[0] / MIB)} MiB of GPU memory {MEMORY_HELD}")


def _require_clear_readings(missing: "list[int | None]") -> None:
    """Raise Unavailable unless each peer was seen to give back all that it took."""
    for size in missing:
        if size is None:
            cause = "the GPU's free memory did not show the peer's allocation"
        elif abs(size) > _TOLERANCE_BYTES:
            cause = (
                f"the GPU's free memory was {round(abs(size) / MIB)} MiB off, as if others use it"
            )
        else:
            continue
        raise Unavailable(
            "transfers worked after a restart, but whether a dead peer's memory comes back is "
            f"not known, because {cause}"
        )
