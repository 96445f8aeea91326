"""What each preset runs along the axes that the user leaves open."""

from typing import NamedTuple

from ucxdiag.model import axes

_USUAL_ALLOCATORS = (*axes.CORE_ALLOCATORS, *axes.EDGE_ALLOCATORS)
#: It has caught every misdetection that any other order caught.
SUREST_ORDER = "after-traffic"


class Preset(NamedTuple):
    allocators: tuple[str, ...]
    orders: tuple[str, ...]
    #: Whether the cache and events combinations and the control are run.
    explores: bool
    #: Partners for every GPU allocator, in cells whose two ranks allocate differently.
    peers: tuple[str, ...] = ()
    #: Run besides `send`, with `side_allocators` and in the surest order only.
    side_operations: tuple[str, ...] = ()
    side_allocators: tuple[str, ...] = ()


PRESETS = {
    "quick": Preset(_USUAL_ALLOCATORS, (SUREST_ORDER,), explores=False),
    "default": Preset(_USUAL_ALLOCATORS, ("context-first", SUREST_ORDER), explores=True),
    "full": Preset(
        (*_USUAL_ALLOCATORS, *axes.EXTRA_ALLOCATORS),
        axes.ORDERS,
        explores=True,
        peers=("host", "driver"),
        side_operations=tuple(one for one in axes.OPERATIONS if one not in ("send", "pressure")),
        side_allocators=("host", "driver", "driver-dlsym", "async"),
    ),
}
