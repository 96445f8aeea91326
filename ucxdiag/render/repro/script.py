"""A script that takes one cell's steps in the cell's order, and needs no ucxdiag."""

from collections.abc import Iterator
from typing import NamedTuple

from ucxdiag.model.cell import Cell
from ucxdiag.model.errors import UserError
from ucxdiag.model.report import Report
from ucxdiag.render.repro.command import COMMAND_FILE
from ucxdiag.render.repro.parts import assemble, has_part
from ucxdiag.text import printable

_SIZES = (8, 4096, 65536, 4194304)
#: A source and a target of each size.
_PAIRED = tuple(size for size in _SIZES for _ in range(2))
_SECONDS_TO_HANG = 60


class _Operation(NamedTuple):
    function: str
    sizes: tuple[int, ...] = _SIZES


OPERATIONS = {
    "send": _Operation("send"),
    "self": _Operation("send_to_self", _PAIRED),
    "strided": _Operation("strided"),
    "bcast": _Operation("bcast"),
    "alltoall": _Operation("alltoall", _PAIRED),
    "allreduce": _Operation("allreduce", _PAIRED),
    "iallreduce": _Operation("iallreduce", _PAIRED),
    "put": _Operation("put"),
    "get": _Operation("get"),
    "reuse": _Operation("reuse", (64 << 20,)),
    "no-context": _Operation("send_without_context"),
    "teardown": _Operation("send"),
    "pressure": _Operation("send_under_pressure"),
    "bandwidth": _Operation("bandwidth", (32 << 20,)),
}
ORDERS = {
    "alloc-first": ("context", "allocate", "init"),
    "context-first": ("context", "init", "allocate"),
    "init-first": ("init", "context", "allocate"),
    "after-traffic": ("init", "traffic", "context", "traffic", "allocate"),
}
_TRANSPORTS = {"mpi": "Mpi", "ucxx": "Ucxx", "ucx-py": "UcxPy"}


def script(cell: Cell, report: Report) -> str:
    _check_axes(cell)
    constants = {
        "SIZES": repr(OPERATIONS[cell.operation].sizes),
        "CUDART": ascii(report.stack.cuda.runtime_path or ""),
    }
    body = "".join(f"    {line}\n" for line in _main(cell, report))
    runner = "run_rank" if cell.transport == "mpi" else "run_pair"
    header = [
        f"Reproduces {cell.id}",
        f"Verdict on UCX {cell.ucx_version or report.stack.ucx.version}: {cell.verdict}.",
        *(["That was with an emulated CUDA driver, not a real GPU."] if report.emulated else []),
        f"Run it with `sh {COMMAND_FILE}`, which has the settings that the result depends on.",
    ]
    # A fixed first line keeps a cell's id from being read as the file's encoding.
    comments = "".join(f"# {printable(line)}\n" for line in ["Needs Python 3.8.", "", *header])
    code = assemble(constants, f"def main():\n{body}\n\n{runner}(main)\n")
    return "#!/usr/bin/env python3\n" + comments.replace("# \n", "#\n") + "\n" + code


def can_show(cell: Cell, report: Report) -> bool:
    """Before 1.12, a program has no way to ask about the cache of another's UCX context."""
    return cell.verdict != "misdetected" or report.stack.ucx.release >= (1, 12)


def _check_axes(cell: Cell) -> None:
    known = [
        (cell.transport, cell.transport in _TRANSPORTS),
        (cell.order, cell.order in ORDERS),
        (cell.operation, cell.operation in OPERATIONS),
        *((name, has_part(_allocator(name))) for name in cell.allocators),
    ]
    for name, found in known:
        if not found:
            raise UserError(f"this ucxdiag cannot write a script for {name!r}; try a newer one")


def _allocator(name: str) -> str:
    return f"allocate_{name.replace('-', '_')}"


def _main(cell: Cell, report: Report) -> Iterator[str]:
    mine, theirs = map(_allocator, cell.allocators)
    if mine != theirs:
        yield f"allocate = {theirs} if rank() else {mine}"
        mine = "allocate"
    if cell.verdict == "hang":
        yield f"faulthandler.dump_traceback_later({_SECONDS_TO_HANG}, exit=True)"
    steps = {
        "init": f"link = {_TRANSPORTS[cell.transport]}()",
        "traffic": "send_host_message(link)",
        "context": "create_context()",
        "allocate": f"buffers = [{mine}(size) for size in SIZES]",
    }
    yield "# The order matters: UCX builds its memory type cache from what exists at the time."
    yield from (steps[step] for step in (*ORDERS[cell.order], "traffic"))
    yield f"{OPERATIONS[cell.operation].function}(link, buffers)"
    if cell.verdict == "misdetected" and can_show(cell, report):
        yield "check_detection(buffers)"
    yield "link.barrier()"
    if cell.operation == "teardown":
        yield 'cu("cuDevicePrimaryCtxReset_v2", gpu())  # CUDA goes first, with buffers in use.'
    else:
        yield from ("for buffer in buffers:", "    buffer.free()")
    yield "link.close()"
    yield 'print(f"rank {rank()}: every byte arrived")'
