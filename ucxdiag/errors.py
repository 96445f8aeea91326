"""The exceptions that mean something to whoever catches them."""


class Unavailable(Exception):
    """The cell cannot run here, which says nothing about UCX."""


class Corrupt(Exception):
    """Wrong bytes arrived."""
