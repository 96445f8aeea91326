"""Takes the place of PyTorch, which NIXL before 1.4 imports only to recognise its tensors.

The real one is gigabytes large, and cannot allocate on the emulated driver.
"""

from types import SimpleNamespace

cuda = SimpleNamespace(is_available=lambda: False)


class Tensor:
    """Nothing is an instance of this."""
