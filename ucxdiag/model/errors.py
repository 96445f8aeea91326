"""The one exception that reaches the user as a message instead of a traceback."""


class UserError(Exception):
    """Bad usage, bad input or a missing prerequisite. The command prints it and exits with 3."""
