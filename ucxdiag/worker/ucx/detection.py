"""What UCX takes a cell's buffers for, learnt without disturbing the transfer."""

from ucxdiag.model.cell import MemoryType
from ucxdiag.worker.buffer import Buffer
from ucxdiag.worker.ucx.hooks import HookListener
from ucxdiag.worker.ucx.library import CacheAnswer, UcxLibrary
from ucxdiag.worker.ucx.probe import ProbeContext


class Detection:
    """Create it as soon as the transport has started, so that it hears what an old cache hears."""

    def __init__(self, libucp: str) -> None:
        self.ucx = UcxLibrary(libucp)
        self._probe: ProbeContext | None = None
        self._listener: HookListener | None = None
        if not self.ucx.has_global_cache:
            self.listen()

    def listen(self) -> None:
        if self._listener is None and self.ucx.cache_exists():
            self._listener = HookListener(self.ucx)

    def independent_of_history(self, buffer: Buffer) -> bool:
        """Whether UCX would treat this new buffer alike had nothing been allocated before it.

        It would where there is no cache yet, and where a hook has reported the buffer. Otherwise
        the answer hangs on whose address range the buffer happened to land in.
        """
        if self._listener is None or not buffer.device:
            return True
        return self._listener.announced(buffer.address, buffer.size)

    def _cached(self, buffer: Buffer) -> CacheAnswer:
        if self.ucx.has_global_cache:
            return self.ucx.look_up(buffer.address, buffer.size)
        return self._listener.look_up(buffer.address, buffer.size) if self._listener else "ask"

    def before_transfer(self, buffer: Buffer) -> MemoryType | None:
        answer = self._cached(buffer)
        return None if answer == "ask" else answer

    def after_transfers(self, buffer: Buffer, actual: MemoryType) -> MemoryType | None:
        answer = self._cached(buffer)
        if answer == "ask" and actual == "host":
            return "host"
        # A UCX with no CUDA transport ignores its cache, which only managed memory survives.
        if answer == "host" or (answer != "ask" and actual != "cuda-managed"):
            return answer
        self._probe = self._probe or ProbeContext(self.ucx)
        return self._probe.detect(buffer.address, buffer.size)

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        if self._listener:
            self._listener.close()
