"""Every way of getting a buffer. What UCX sees depends on how each one reaches the driver."""

from importlib import import_module

# In the order of the grid's rows. Any other file here is found too, and comes after these.
for _name in ("plain", "frameworks", "stream_ordered", "virtual_memory"):
    import_module(f"{__name__}.{_name}")
