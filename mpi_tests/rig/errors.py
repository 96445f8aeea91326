"""The rig's errors, each reported as one line."""


class RigError(Exception):
    """The rig was asked for something wrong, or could not build it."""


class MissingPrerequisite(RigError):
    """This machine lacks a program or a privilege that the rig does not provide."""
