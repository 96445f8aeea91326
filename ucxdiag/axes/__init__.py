"""The axes of a cell. Each value is one record, which holds all that is known of it and its code.

The plan, the help, the schemas, the manual's tables and the reproducer all come from the records.
Importing them loads no GPU library. Since the reproducer is cut from this source, the code here
must run on Python 3.8, and must import ucxdiag's names one by one rather than its modules.
"""

from importlib import import_module
from pkgutil import walk_packages

from ucxdiag.axes.presets import ORDERS, PRESETS
from ucxdiag.axes.records import Allocator, Operation, TransportRecord

__all__ = ["ALLOCATORS", "AXES", "OPERATIONS", "ORDERS", "PRESETS", "TRANSPORTS"]

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)

TRANSPORTS = TransportRecord.by_name()
ALLOCATORS = Allocator.by_name()
OPERATIONS = Operation.by_name()
#: In the order of a cell's id.
AXES = {
    "transport": tuple(TRANSPORTS),
    "allocator": tuple(ALLOCATORS),
    "order": tuple(ORDERS),
    "operation": tuple(OPERATIONS),
}
