"""A script that takes one cell's steps with the worker's own code, and needs no ucxdiag."""

from collections.abc import Iterator
from importlib.resources import files

from ucxdiag.axes import ALLOCATORS, AXES, OPERATIONS, ORDERS, TRANSPORTS
from ucxdiag.axes.records import Record
from ucxdiag.errors import UserError
from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.render.repro.command import COMMAND_FILE
from ucxdiag.render.repro.cutting import Cut
from ucxdiag.text import printable

_SECONDS_TO_HANG = 60


def script(cell: Cell, report: Report) -> str:
    _check_axes(cell)
    cut = Cut()
    steps = list(_steps(cell, report, cut))
    runner = "run_rank" if TRANSPORTS[cell.transport].launched else "run_pair"
    cut.use("\n".join([*steps, runner]))
    cut.finish()
    sources = {
        source.name.removesuffix(".c"): source.read_text("utf-8")
        for source in sorted(files("ucxdiag.native").iterdir(), key=str)
        if source.name.endswith(".c") and source.name.removesuffix(".c") in cut.strings
    }
    steps[:0] = (f"{cut.need('ucxdiag.native', 'preload')}({name!r})" for name in sources)
    header = [
        # A fixed first line keeps a cell's id from being read as the file's encoding.
        "Needs Python 3.8.",
        f"Reproduces {cell.id}",
        f"Verdict on UCX {cell.ucx_version or report.stack.ucx.version}: {cell.verdict}.",
        *([f"Its route was {cell.route}."] if cell.route else []),
        *(["That was with an emulated CUDA driver, not a real GPU."] if report.emulated else []),
        f"Run it with `sh {COMMAND_FILE}`, which has the settings that the result depends on.",
    ]
    blocks = [
        "\n".join(["#!/usr/bin/env python3", *(f"# {printable(line)}" for line in header)]),
        cut.text(),
        *(f'C_SOURCES[{name!r}] = r"""{text}"""' for name, text in sources.items()),
        "\n    ".join(["def main():", *steps]),
        f"{runner}(main)\n",
    ]
    return "\n\n".join(blocks)


def can_show(cell: Cell, report: Report) -> bool:
    """Before 1.12, a program has no way to ask about the cache of another's UCX context."""
    return cell.verdict != "misdetected" or report.stack.ucx.release >= (1, 12)


def _check_axes(cell: Cell) -> None:
    named = [(axis, getattr(cell, axis)) for axis in AXES] + [("allocator", cell.allocators[1])]
    for axis, name in named:
        if name not in AXES[axis]:
            raise UserError(f"this ucxdiag cannot write a script for {name!r}; try a newer one")


def _steps(cell: Cell, report: Report, cut: Cut) -> Iterator[str]:
    """What worker/session.py does for this cell, as the lines of one function."""

    def code(record: Record) -> str:
        return cut.need(record.code.__module__, record.code.__name__)

    transport, operation = TRANSPORTS[cell.transport], OPERATIONS[cell.operation]
    allocate, theirs = (code(ALLOCATORS[name]) for name in cell.allocators)
    if allocate != theirs:
        yield f"allocate = {theirs} if rank() else {allocate}"
        allocate = "allocate"
    if cell.verdict == "hang":
        yield "import faulthandler"
        yield f"faulthandler.dump_traceback_later({_SECONDS_TO_HANG}, exit=True)"
    cudart = "None"
    if "cudart" in cut.attributes:
        cudart = f"find_cudart({report.stack.cuda.runtime_path or ''!a})"
    request = f"{cut.need('ucxdiag.axes.buffer', 'Request')}(size, gpu.ordinal, {cudart})"
    line = "MpiLine()" if transport.launched else "PipeLine()"
    timing = operation.timing if cell.has_slow_route else None
    timed = bool(timing)
    sizes = operation.sizes_over(transport, timed=timed)
    wanted = {**operation.transport_options, **({"timed": True} if timed else {})}
    options = "".join(f", {name}={value!r}" for name, value in wanted.items())
    lines = {
        "init": [f"transport = {code(transport)}(rank(), {line}{options})"],
        "traffic": ["transport.trade_host_messages()"],
        "context": [f"gpu = {cut.need('ucxdiag.axes.cuda', 'Context')}(rank())"],
        "allocate": [f"buffers = [{allocate}({request}) for size in {sizes}]"],
    }
    if transport.direct:
        loading = cut.need("ucxdiag.axes.transports.ucp", "load_libucp")
        lines["init"].insert(0, f"{loading}({cell.libucp or report.stack.ucx.path!a})")
    if transport.needs and not transport.own_ucx:
        loading = cut.need("ucxdiag.axes.transports", "import_layer")
        lines["init"].insert(0, f"{loading}({transport.needs!r})")
    yield "# The order matters: UCX builds its memory type cache from what exists at the time."
    for step in (*ORDERS[cell.order].steps, "traffic"):
        yield from lines[step]
    exercise = cut.need("ucxdiag.axes.exercise", "Exercise")
    function = cut.need(timing.__module__, timing.__name__) if timing else code(operation)
    run = f"{function}({exercise}(transport, gpu, buffers))"
    yield f"print_timing({sizes[-1]}, {run})" if operation.measures or timed else run
    if cell.verdict == "misdetected" and can_show(cell, report):
        yield "check_detection(buffers)"
    yield "transport.line.swap()"
    if operation.resets_context:
        yield "gpu.reset()  # CUDA goes first, with buffers in use."
    else:
        yield from ("for buffer in buffers:", "    buffer.free()")
    yield "transport.close()"
    # Unbuffered, print would write the newline separately, and the ranks' lines would mix.
    yield r'print(f"rank {rank()}: every byte arrived\n", end="")'
