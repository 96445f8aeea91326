"""The axes of the matrix: transports, allocators, start-up orders and operations.

Each value of an axis is one record, which holds its code and everything that is known about it.
The plan, the help, the schemas, the manual's tables and the reproducer all come from the records.
Importing them loads no GPU library.

The standalone reproducer is assembled from this source. So the code here must run on Python 3.8,
and must import ucxdiag's names one by one rather than its modules.
"""

from importlib import import_module
from pkgutil import walk_packages

from ucxdiag.axes.presets import ORDERS, PRESETS
from ucxdiag.axes.records import Allocator, Operation, TransportRecord

__all__ = ["ALLOCATORS", "AXES", "OPERATIONS", "ORDERS", "PRESETS", "TRANSPORTS"]

# Importing a module registers its records.
for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)

TRANSPORTS = TransportRecord.by_name()
ALLOCATORS = Allocator.by_name()
OPERATIONS = Operation.by_name()
#: The names on each axis. The axes are in the order in which they appear in a cell's id.
AXES = {
    "transport": tuple(TRANSPORTS),
    "allocator": tuple(ALLOCATORS),
    "order": tuple(ORDERS),
    "operation": tuple(OPERATIONS),
}
