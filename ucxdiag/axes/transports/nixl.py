"""NIXL, with which vLLM, SGLang and Dynamo move KV caches."""

import re
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.libraries import load_nvidia_library, require
from ucxdiag.axes.records import KIB, MIB, TransportRecord
from ucxdiag.axes.transports import Transport, Window
from ucxdiag.errors import Unavailable

#: The package `nixl` only chooses among the others, and need not be installed.
NIXL_PACKAGES = ("nixl", "nixl_cu13", "nixl_cu12")
#: How long NIXL's progress thread sleeps when it has nothing to do.
_IDLE_MICROSECONDS = 1000


def import_nixl() -> Any:
    """Import NIXL's API module, and load the CUDA runtime of the same major version.

    UCX's hooks need a libcudart. In an inference server, PyTorch has loaded one.
    """
    package = require(next(filter(find_spec, NIXL_PACKAGES), "nixl"))
    api = require(package.__name__ + "._api")
    for major in re.findall(r"^nixl_cu(\d+)", api.nixl_agent.__module__):
        with suppress(OSError):
            load_nvidia_library("libcudart.so." + major)
    return api


@TransportRecord(
    "nixl",
    "NIXL's Python package, on the UCX inside its wheel. `get` is its READ, and `put` its WRITE",
    programs="NIXL programs, such as vLLM, SGLang and Dynamo",
    required_module=NIXL_PACKAGES[0],
    alternative_modules=NIXL_PACKAGES[1:],
    plain_operations=("get", "put"),
    operation_names={"get": "READ", "put": "WRITE"},
    # NIXL has no rendezvous threshold to cross, and large messages are slow on a software route.
    # The last size spans two GPU pages.
    sizes=(8, 4 * KIB, 64 * KIB, 2 * MIB + 24),
    # An inference server has PyTorch's memory, as its environment configures that.
    quick_allocators=("driver", "torch"),
    own_ucx=True,
)
class Nixl(Transport):
    """A NIXL agent. NIXL has no send or receive, so host messages travel as notifications."""

    sends_gpu_memory = False

    def connect(self) -> None:
        api = import_nixl()
        create = api.nixlBind.nixlAgent

        def create_with_delay(name: str, config: Any) -> Any:
            config.pthrDelay = _IDLE_MICROSECONDS
            return create(name, config)

        # NIXL's progress thread would keep a core busy, and the Python API has no option for that.
        api.nixlBind.nixlAgent = create_with_delay
        # Timed ranks may have one core each, for which a progress thread would compete.
        config = api.nixl_agent_config(enable_prog_thread=not self._timed)
        self.agent = api.nixl_agent(f"side{self.side}", config)
        if "UCX" not in self.agent.backends:
            raise Unavailable("this NIXL has no UCX plug-in that loads")
        self.peer = f"side{1 - self.side}"
        self.agent.add_remote_agent(self.channel.swap(self.agent.get_agent_metadata()))
        self._inbox: list[bytes] = []

    def send(self, buffer: Buffer) -> None:
        self.agent.send_notif(self.peer, buffer.read())

    def receive(self, buffer: Buffer) -> None:
        buffer.write(self._next_notification())

    def _next_notification(self) -> bytes:
        self.progress_until(lambda: self._inbox)
        return self._inbox.pop(0)

    def barrier(self) -> None:
        """Wait until the peer gets here too, making progress meanwhile."""
        self.agent.send_notif(self.peer, b"here")
        self._next_notification()

    def expose(self, buffer: Buffer) -> Window:
        return NixlWindow(self, buffer)

    def progress(self) -> None:
        self._inbox += self.agent.get_new_notifs().get(self.peer, [])

    def close(self) -> None:
        self.take_turns(lambda: self.agent.remove_remote_agent(self.peer))
        del self.agent


class NixlWindow(Window):
    """A buffer that is registered with NIXL, and the descriptors of the peer's buffer."""

    def __init__(self, nixl: Nixl, buffer: Buffer) -> None:
        self._nixl, agent = nixl, nixl.agent
        kind = "VRAM" if buffer.device else "DRAM"
        self._registered = agent.register_memory([(buffer.address, buffer.size, 0, "")], kind)
        self._local = self._registered.trim()
        agent.add_remote_agent(
            nixl.channel.swap(agent.get_partial_agent_metadata(self._registered))
        )
        self._remote = agent.deserialize_descs(
            nixl.channel.swap(agent.get_serialized_descs(self._local))
        )

    def copy(self, sender: int, *, use_put: bool) -> None:
        nixl, agent = self._nixl, self._nixl.agent
        nixl.barrier()
        if nixl.side == (sender if use_put else 1 - sender):
            name = "WRITE" if use_put else "READ"
            transfer = agent.initialize_xfer(name, self._local, self._remote, nixl.peer)
            agent.transfer(transfer)
            nixl.wait_until(lambda: agent.check_xfer_state(transfer) != "PROC")
            if agent.check_xfer_state(transfer) != "DONE":
                raise RuntimeError(f"NIXL's {name} failed")
            agent.release_xfer_handle(transfer)
        nixl.barrier()

    def close(self) -> None:
        self._nixl.agent.deregister_memory(self._registered)
