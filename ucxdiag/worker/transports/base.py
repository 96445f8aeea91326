"""What every transport offers. Creating one starts UCX and connects the pair."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from ucxdiag.model.worker_protocol import WorkOrder
from ucxdiag.worker.buffer import Buffer
from ucxdiag.worker.channel import Channel

_SPINS_BEFORE_SLEEP = 200


class Transport(ABC):
    def __init__(self, order: WorkOrder, channel: Channel) -> None:
        self.side = order.side
        self._channel = channel
        #: Timed transfers poll without pause; all others leave the core to other pairs.
        self._timed = order.operation == "bandwidth"

    @abstractmethod
    def send(self, buffer: Buffer) -> None: ...

    @abstractmethod
    def receive(self, buffer: Buffer) -> None: ...

    @abstractmethod
    def progress(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def other_path(self) -> str:
        """What carries the messages where UCX does not."""
        return "a path that does not call libucp"

    def take_turns(self, action: Callable[[], object]) -> None:
        """One side acts while the other makes progress, as closing an endpoint requires."""
        self._channel.idle = self.progress
        for side in (0, 1):
            if side == self.side:
                action()
            self._channel.swap()
        self._channel.idle = None

    def wait_until(self, done: Callable[[], object]) -> None:
        spins = 0
        while not done():
            spins += 1
            if self._timed or spins < _SPINS_BEFORE_SLEEP:
                os.sched_yield()
            else:
                time.sleep(0.0005)
