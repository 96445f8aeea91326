"""The exceptions that ucxdiag's packages raise for each other to catch."""


class UserError(Exception):
    """Bad usage, bad input or a missing prerequisite. The command prints it and exits with 3."""


class InvalidValueError(UserError, ValueError):
    """A user gave a name or a value that is not valid.

    It is a ValueError so that msgspec, when it validates a file, adds where the value stands.
    """


class Unavailable(Exception):
    """A cell cannot run on this stack, which says nothing about UCX. The cell is skipped."""


class Corrupt(Exception):
    """A transfer completed, but the bytes that arrived are not those that were sent."""


class MemoryHeld(Exception):
    """Every transfer worked, but GPU memory that should have been freed is still in use."""
