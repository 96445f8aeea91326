"""A watched program's stack frames, and what a stack says about the call in progress.

Stacks are listed from the innermost frame outwards.
"""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct

from ucxdiag.model.frames import (
    Owner,
    innermost_owner,
    is_hook_library,
    is_system_header,
    is_users_code,
    owner_of_frame,
)

_PUBLIC_FUNCTION = re.compile("P?MPI_[A-Z][a-z]|ucp_")
_MAX_USER_FRAMES = 3


class Frame(Struct, kw_only=True):
    """One frame of native code or of Python source."""

    function: str = ""
    #: The path of the library or executable. It is empty for a Python frame.
    library: str = ""
    offset: int = 0
    file: str = ""
    #: 0 where the source line is unknown.
    line: int = 0
    #: The function at this address and each that it is inlined into, if they were looked up.
    inlined: list["Frame"] = []

    @property
    def owner(self) -> Owner:
        """Whose code the frame is in."""
        return owner_of_frame(self.library, self.function)

    @property
    def is_users_code(self) -> bool:
        """Whether the user wrote this code, as opposed to installing it."""
        return is_users_code(self.library, self.function, self.file)

    @property
    def location(self) -> str:
        """`file:line`, or the function and its offset in the library if there is no line."""
        if self.line:
            return f"{os.path.basename(self.file)}:{self.line}"
        return f"{self.function} ({os.path.basename(self.library)}+{self.offset:#x})".lstrip()

    def __str__(self) -> str:
        place = self.location if self.line else os.path.basename(self.library)
        return f"{self.function or hex(self.offset)} ({place})"


def find_user_frames(stack: Sequence[Frame]) -> list[Frame]:
    """Return the innermost frames of the user's own code or, failing that, of their packages."""
    # Julia's and Java's own frames cannot be read, and what called their runtime is its launcher.
    stack = list(takewhile(lambda frame: frame.owner != "runtime", stack))
    own = [frame for frame in stack if frame.is_users_code]
    in_packages = [
        frame
        for frame in stack
        if frame.owner == "application" and frame.line and not is_system_header(frame.file)
    ]
    return (own or in_packages)[:_MAX_USER_FRAMES]


def find_user_locations(stack: Sequence[Frame]) -> list[str]:
    """Return the places in the user's program to name for a stack."""
    return [frame.location for frame in find_user_frames(stack)]


def find_api_call(stack: Sequence[Frame]) -> str | None:
    """Return the function of MPI or UCX that the program called, if the stack is inside one."""
    for frame in reversed(stack):
        if frame.owner in ("mpi", "ucx") and _PUBLIC_FUNCTION.match(frame.function):
            return re.sub("^PMPI", "MPI", frame.function)
    return None


def find_responsible_owner(stack: Sequence[Frame]) -> Owner:
    """Return whose code was running, passing over the system libraries that it had called."""
    return innermost_owner(frame.owner for frame in stack)


def find_caller_of_ucx(stack: Sequence[Frame]) -> Owner:
    """Return whose code made the call to UCX that a stack is in."""
    return innermost_owner(frame.owner for frame in stack if frame.owner != "ucx")


def format_stack(stack: Sequence[Frame]) -> list[str]:
    """Return a line for each frame but ucxdiag's own. Python's frames replace its interpreter's."""
    shown = [frame for frame in stack if not is_hook_library(frame.library)]
    if any(not frame.library for frame in stack):
        shown = [frame for frame in shown if frame.owner not in ("python", "system")]
    return [str(frame) for frame in shown]
