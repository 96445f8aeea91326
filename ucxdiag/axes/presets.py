"""The start-up orders, and what each preset runs along the axes that the user leaves open."""

from typing import Literal, NamedTuple

from ucxdiag.axes.records import EVERY_PRESET, FULL_ONLY


class Order(NamedTuple):
    """UCX builds its cache late, from the address ranges reserved by then, so the order matters."""

    steps: tuple[Literal["context", "init", "traffic", "allocate"], ...]
    presets: tuple[str, ...]


ORDERS = {
    "alloc-first": Order(("context", "allocate", "init"), FULL_ONLY),
    "context-first": Order(("context", "init", "allocate"), ("default", "full")),
    "init-first": Order(("init", "context", "allocate"), FULL_ONLY),
    "after-traffic": Order(("init", "traffic", "context", "traffic", "allocate"), EVERY_PRESET),
}
#: It has caught every misdetection that any other order caught.
SUREST_ORDER = "after-traffic"


class Preset(NamedTuple):
    """Each record says which presets have it. This is the rest."""

    #: Whether the cache and events combinations and the control are run.
    explores: bool
    #: Operations other than `send` run with these allocators, and in the surest order only.
    side_allocators: tuple[str, ...] = ("driver", "async")
    #: Partners for every GPU allocator, in cells whose two ranks allocate differently.
    peers: tuple[str, ...] = ()


PRESETS = {
    "quick": Preset(explores=False),
    "default": Preset(explores=True),
    "full": Preset(
        explores=True,
        side_allocators=("host", "driver", "driver-dlsym", "async"),
        peers=("host", "driver"),
    ),
}
