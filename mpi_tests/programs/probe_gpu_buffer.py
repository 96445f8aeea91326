"""Print what a reproducer's check says of a GPU buffer, if it finds fault with it."""

from ucxdiag.axes import ALLOCATORS, cuda
from ucxdiag.axes.buffer import AllocationRequest
from ucxdiag.worker.standalone import check_detection

gpu = cuda.Context(0, False)
try:
    check_detection(
        [ALLOCATORS["driver"].code(AllocationRequest(1 << 20, gpu.ordinal, None, None))]
    )
except RuntimeError as error:
    print(error)
