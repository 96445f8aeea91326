"""Naming a piece of GPU work, and the line on which the program launched it."""

import re
from collections.abc import Sequence
from itertools import takewhile

from ucxdiag.watch.frames import Frame, find_user_locations

#: The CUDA runtime's entry points, which may be linked into the program, and the stubs that nvcc
#: writes for each kernel.
_DEVICE_STUB = "__device_stub_"
_CUDA_FUNCTION = re.compile(
    rf"\b_*cuda(Launch|GraphLaunch|Memcpy|Memset|Free|Stream)|{_DEVICE_STUB}|^libcudart_static"
)
#: In a mangled name, the namespaces and the function's own name come first, each after its length.
_MANGLED_START = re.compile(r"_ZN?L?(?=\d)")
_LENGTH = re.compile(r"L?(\d+)")


def shorten_kernel_name(symbol: str) -> str:
    """Return a kernel's name without its parameters: `_ZN4grid4packEPd` becomes `grid::pack`."""
    if not (start := _MANGLED_START.match(symbol)):
        return symbol
    names, rest = [], symbol[start.end() :]
    while length := _LENGTH.match(rest):
        end = length.end() + int(length[1])
        names.append(rest[length.end() : end])
        rest = rest[end:] if start[0].startswith("_ZN") else ""
    return "::".join(name for name in names if not name.startswith("_GLOBAL__N"))


def find_launch_locations(stack: Sequence[Frame], kernel: str) -> list[str]:
    """Return the places in the user's program to name for a call to CUDA, the innermost first."""
    frames = [inlined for frame in stack for inlined in frame.inlined or [frame]]
    outside_cuda = [
        *takewhile(lambda frame: not _CUDA_FUNCTION.search(frame.function), reversed(frames))
    ][::-1]
    # nvcc also writes a host function with the kernel's own name, on the line that defines it.
    host_stub = re.compile(rf"(^|[ :]){re.escape(kernel.rpartition('::')[2])}([(<]|$)")
    is_after_stub = len(outside_cuda) < len(frames) and _DEVICE_STUB in (
        frames[-len(outside_cuda) - 1].function
    )
    if is_after_stub and outside_cuda and host_stub.search(outside_cuda[0].function):
        del outside_cuda[0]
    return find_user_locations(outside_cuda)
