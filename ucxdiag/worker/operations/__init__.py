"""What a cell does with its buffers. Every operation checks every byte."""

from ucxdiag.worker.operations import bandwidth, collective, hazards, one_sided, point_to_point
from ucxdiag.worker.operations.base import MIB, PAIRED_SIZES, Operation

OPERATIONS: dict[str, Operation] = {
    "send": Operation(point_to_point.send),
    "self": Operation(point_to_point.to_self, PAIRED_SIZES),
    "strided": Operation(point_to_point.strided),
    "bcast": Operation(collective.bcast),
    "alltoall": Operation(collective.alltoall, PAIRED_SIZES),
    "allreduce": Operation(collective.allreduce, PAIRED_SIZES),
    "iallreduce": Operation(collective.iallreduce, PAIRED_SIZES),
    "put": Operation(one_sided.put),
    "get": Operation(one_sided.get),
    # The driver keeps the addresses of smaller allocations for itself after they are freed.
    "reuse": Operation(hazards.reuse, (64 * MIB,)),
    "no-context": Operation(hazards.no_context),
    "teardown": Operation(point_to_point.send, resets_context=True),
    "pressure": Operation(hazards.pressure),
    "bandwidth": Operation(bandwidth.measure, (32 * MIB,)),
}
