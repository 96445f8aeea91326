"""The start-up orders, and what each preset runs on the axes for which the user names nothing."""

from typing import Literal, NamedTuple

from ucxdiag.axes.records import EVERY_PRESET, FULL_ONLY


class Order(NamedTuple):
    """An order in which a program starts CUDA, starts UCX and allocates its buffers.

    The order matters because UCX builds its memory type cache late, from the address ranges that
    have been reserved by then.
    """

    #: "context" makes a CUDA context, "init" starts UCX, and "traffic" sends host messages.
    steps: tuple[Literal["context", "init", "traffic", "allocate"], ...]
    #: The presets that run this order without the user naming it.
    presets: tuple[str, ...]


ORDERS = {
    "alloc-first": Order(("context", "allocate", "init"), FULL_ONLY),
    "context-first": Order(("context", "init", "allocate"), ("default", "full")),
    "init-first": Order(("init", "context", "allocate"), FULL_ONLY),
    "after-traffic": Order(("init", "traffic", "context", "traffic", "allocate"), EVERY_PRESET),
}
#: This order has shown every misdetection that any other order has shown.
MOST_REVEALING_ORDER = "after-traffic"


class Preset(NamedTuple):
    """What a preset runs besides the records that list it in their `presets`."""

    #: Whether it runs the combinations of UCX_MEM_EVENTS and UCX_MEMTYPE_CACHE, and the control.
    runs_combinations: bool
    #: Whether a few runs may confirm a fix that is seen to remove the cause of several failures.
    confirms_by_observation: bool = False
    #: Operations other than `send` run only with these allocators, in `MOST_REVEALING_ORDER`.
    other_operation_allocators: tuple[str, ...] = ("driver", "async")
    #: Whether `bandwidth` runs with those too, and not only with plain GPU memory.
    times_several_allocators: bool = False
    #: Every GPU allocator is also run with each of these allocators on the other rank.
    peers: tuple[str, ...] = ()
    #: The pairs of a host's GPUs between which plain memory is timed. A ring takes in every GPU.
    gpu_pairs: Literal["none", "ring", "all"] = "none"


PRESETS = {
    "quick": Preset(runs_combinations=False, confirms_by_observation=True),
    "default": Preset(runs_combinations=True, gpu_pairs="ring"),
    "full": Preset(
        runs_combinations=True,
        other_operation_allocators=("host", "driver", "driver-dlsym", "async"),
        times_several_allocators=True,
        peers=("host", "driver"),
        gpu_pairs="all",
    ),
}
