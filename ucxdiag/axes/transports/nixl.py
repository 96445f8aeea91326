"""NIXL, with which vLLM, SGLang and Dynamo move KV caches."""

import re
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from ucxdiag.axes.buffer import Buffer
from ucxdiag.axes.cuda import find_device
from ucxdiag.axes.libraries import load_nvidia_library, require
from ucxdiag.axes.records import KIB, MIB, TransportRecord
from ucxdiag.axes.transports import ControlChannel, Transport, Window
from ucxdiag.errors import Unavailable

#: The package `nixl` only chooses among the others, and need not be installed.
NIXL_PACKAGES = ("nixl", "nixl_cu13", "nixl_cu12")
OLDEST_NIXL = (0, 7)
#: How long NIXL's progress thread sleeps when it has nothing to do.
_IDLE_MICROSECONDS = 1000
#: vLLM's default.
_POOL_THREADS = 4


def import_nixl() -> Any:
    """Import NIXL's API module, and load the CUDA runtime of the same major version.

    UCX's hooks need a libcudart. In an inference server, PyTorch has loaded one.
    """
    package = next(filter(find_spec, NIXL_PACKAGES), "nixl")
    _refuse_old_release(package)
    require(package)
    api = require(package + "._api")
    # The wheels that have no CUDA version in their name are for CUDA 12.
    (major,) = re.findall(r"^nixl_cu(\d+)", api.nixl_agent.__module__) or ["12"]
    with suppress(OSError):
        load_nvidia_library("libcudart.so." + major)
    return api


def _refuse_old_release(package: str) -> None:
    # This module is slow to import, and no other transport needs it.
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        version = metadata.version(package)
        if tuple(map(int, re.findall(r"\d+", version))) < OLDEST_NIXL:
            oldest = ".".join(map(str, OLDEST_NIXL))
            raise Unavailable(
                f"NIXL {version} is too old for ucxdiag, which needs {oldest} or later"
            )


def _let_progress_thread_sleep(bindings: Any) -> None:
    """Keep NIXL's progress thread from taking a whole core. The Python API has no option for it."""
    create_agent, create_config = bindings.nixlAgent, bindings.nixlAgentConfig

    def create_agent_with_delay(name: str, config: Any) -> Any:
        config.pthrDelay = _IDLE_MICROSECONDS
        return create_agent(name, config)

    def create_config_with_delay(*arguments: Any) -> Any:
        return create_config(*arguments[:5], _IDLE_MICROSECONDS, *arguments[6:])

    # Before NIXL 1.0, the delay is no attribute, but the constructor's sixth argument.
    if hasattr(create_config, "pthrDelay"):
        bindings.nixlAgent = create_agent_with_delay
    else:
        bindings.nixlAgentConfig = create_config_with_delay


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

    def __init__(
        self,
        side: int,
        channel: ControlChannel,
        *,
        timed: bool = False,
        thread_pool: bool = False,
        name: str = "",
    ) -> None:
        self._has_pool, self._name = thread_pool, name or f"side{side}"
        super().__init__(side, channel, timed=timed)

    def connect(self) -> None:
        api = import_nixl()
        _let_progress_thread_sleep(api.nixlBind)
        config = api.nixl_agent_config(
            # Timed ranks may have one core each, for which a progress thread would compete.
            enable_prog_thread=self._has_pool or not self._timed,
            num_threads=_POOL_THREADS if self._has_pool else 0,
        )
        self.agent = api.nixl_agent(self._name, config)
        if "UCX" not in self.agent.backends:
            raise Unavailable("this NIXL has no UCX plug-in that loads")
        self._inbox: list[bytes] = []
        self.meet(f"side{1 - self.side}")

    def meet(self, peer: str) -> None:
        """Swap metadata with the named agent at the other end of the channel, and talk to that."""
        self.peer = peer
        self.agent.add_remote_agent(self.channel.swap(self.agent.get_agent_metadata()))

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

    def complete(self, transfer: Any) -> None:
        """Post a transfer, wait for it, and release it. Raise an error if it fails."""
        self.agent.transfer(transfer)
        self.wait_until(lambda: self.agent.check_xfer_state(transfer) != "PROC")
        if self.agent.check_xfer_state(transfer) != "DONE":
            raise RuntimeError("NIXL's transfer failed")
        self.agent.release_xfer_handle(transfer)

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
        kind, device = ("VRAM", find_device(buffer.address)) if buffer.device else ("DRAM", 0)
        self._registered = agent.register_memory([(buffer.address, buffer.size, device, "")], kind)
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
            nixl.complete(agent.initialize_xfer(name, self._local, self._remote, nixl.peer))
        nixl.barrier()

    def prepare_blocks(self, block_size: int) -> list[Any]:
        """Return prepared descriptor lists of the blocks of this side's buffer and the peer's."""
        agent, lists = self._nixl.agent, []
        for owner, whole in (("NIXL_INIT_AGENT", self._local), (self._nixl.peer, self._remote)):
            address, size, device = whole[0]
            blocks = [(at, block_size, device) for at in range(address, address + size, block_size)]
            kind = "VRAM" if whole.getType() == agent.nixl_mems["VRAM"] else "DRAM"
            lists.append(agent.prep_xfer_dlist(owner, blocks, kind))
        return lists

    def close(self) -> None:
        self._nixl.agent.deregister_memory(self._registered)
