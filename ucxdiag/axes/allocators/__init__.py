"""The ways to allocate a buffer. Whether UCX sees one depends on how it reaches the driver."""

from importlib import import_module

# These are imported in the order of the grid's rows. Any other module here is imported after them.
for _name in ("plain", "frameworks", "stream_ordered", "virtual_memory"):
    import_module(f"{__name__}.{_name}")
