"""A script that takes one cell's steps with the worker's own code, and needs no ucxdiag."""

from collections.abc import Callable, Iterator
from importlib.resources import files

from ucxdiag.axes import ALLOCATORS, AXES, OPERATIONS, ORDERS, TRANSPORTS
from ucxdiag.axes.buffer import AllocationRequest
from ucxdiag.axes.cuda import Context
from ucxdiag.axes.exercise import Exercise
from ucxdiag.axes.transports import Transport, import_transport_package
from ucxdiag.axes.transports.ucp import load_libucp
from ucxdiag.errors import UserError
from ucxdiag.model.cell import Cell
from ucxdiag.model.releases import GlobalMemtypeCache
from ucxdiag.model.report import Report
from ucxdiag.native import preload
from ucxdiag.render.repro.command import COMMAND_FILE
from ucxdiag.render.repro.cutting import ScriptDefinitions
from ucxdiag.text import printable

_SECONDS_TO_HANG = 60


def build_script(cell: Cell, report: Report) -> str:
    """Return the source of a cell's reproducer. Raise UserError for a cell we do not know."""
    _check_axes(cell)
    definitions = ScriptDefinitions()
    steps = list(_write_steps(cell, report, definitions))
    runner = "run_rank" if TRANSPORTS[cell.transport].needs_launcher else "run_pair"
    definitions.use("\n".join([*steps, runner]))
    definitions.finish()
    # The code names each C library that it loads in a string.
    sources = {
        source.name.removesuffix(".c"): source.read_text("utf-8")
        for source in sorted(files("ucxdiag.native").iterdir(), key=str)
        if source.name.endswith(".c") and source.name.removesuffix(".c") in definitions.strings
    }
    preloads = [f"{_include(definitions, preload)}({name!r})" for name in sources]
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
        definitions.text(),
        *(f'C_SOURCES[{name!r}] = r"""{text}"""' for name, text in sources.items()),
        "\n    ".join(["def main():", *preloads, *steps]),
        f"{runner}(main)\n",
    ]
    return "\n\n".join(blocks)


def can_show_verdict(cell: Cell, report: Report) -> bool:
    """Whether the script can fail as the cell did. It cannot ask a private memory type cache."""
    return cell.verdict != "misdetected" or GlobalMemtypeCache.holds_for(report.stack.ucx.release)


def _check_axes(cell: Cell) -> None:
    named = [(axis, getattr(cell, axis)) for axis in AXES] + [("allocator", cell.allocators[1])]
    for axis, name in named:
        if name not in AXES[axis]:
            raise UserError(f"this ucxdiag cannot write a script for {name!r}; try a newer one")
    if not OPERATIONS[cell.operation].runs_over(cell.transport):
        raise UserError(f"the operation {cell.operation!r} does not run over {cell.transport}")


def _include(definitions: ScriptDefinitions, definition: Callable[..., object]) -> str:
    """Add a function or a class to the script, and return its name there."""
    return definitions.add_global(definition.__module__, definition.__name__)


def _write_steps(cell: Cell, report: Report, definitions: ScriptDefinitions) -> Iterator[str]:
    """Yield the lines of the script's `main`, which does what worker/session.py does."""
    transport, operation = TRANSPORTS[cell.transport], OPERATIONS[cell.operation]
    allocate, peer_allocate = (
        _include(definitions, ALLOCATORS[name].code) for name in cell.allocators
    )
    if allocate != peer_allocate:
        yield f"allocate = {peer_allocate} if rank() else {allocate}"
        allocate = "allocate"
    if cell.verdict == "hang":
        yield "import faulthandler"
        yield f"faulthandler.dump_traceback_later({_SECONDS_TO_HANG}, exit=True)"
    cudart = "None"
    if "cudart" in definitions.attributes:
        cudart = f"find_cudart({report.stack.cuda.runtime_path or ''!a})"
    request = f"{_include(definitions, AllocationRequest)}(size, gpu.ordinal, {cudart})"
    channel = "MpiChannel()" if transport.needs_launcher else "PipeChannel()"
    timing = operation.timing if cell.has_slow_route else None
    timed = bool(timing)
    sizes = operation.get_buffer_sizes(transport, timed=timed)
    keywords = {**operation.transport_options, **({"timed": True} if timed else {})}
    options = "".join(f", {name}={value!r}" for name, value in keywords.items())
    lines = {
        "init": [
            f"transport = {_include(definitions, transport.code)}(rank(), {channel}{options})"
        ],
        "traffic": [f"transport.{Transport.exchange_host_messages.__name__}()"],
        "context": [f"gpu = {_include(definitions, Context)}(rank(), own={operation.own_context})"],
        "allocate": [
            f"allocate_buffer = lambda size: {allocate}({request})",
            f"buffers = [allocate_buffer(size) for size in {sizes}]",
        ],
    }
    if transport.calls_libucp:
        load = _include(definitions, load_libucp)
        lines["init"].insert(0, f"{load}({cell.libucp or report.stack.ucx.path!a})")
    if transport.required_module and not transport.own_ucx:
        load = _include(definitions, import_transport_package)
        lines["init"].insert(0, f"{load}({transport.required_module!r})")
    yield "# The order matters: UCX builds its memory type cache from what exists at the time."
    for step in (*ORDERS[cell.order].steps, "traffic"):
        yield from lines[step]
    exercise = _include(definitions, Exercise)
    function = _include(definitions, timing or operation.code)
    run = f"{function}({exercise}(transport, gpu, buffers, allocate_buffer))"
    yield f"print_timing({sizes[-1]}, {run})" if operation.measures or timed else run
    if cell.verdict == "misdetected" and can_show_verdict(cell, report):
        yield "check_detection(buffers)"
    yield "transport.channel.swap()"
    if operation.resets_context:
        yield "gpu.reset()  # CUDA goes first, with buffers in use."
    else:
        yield from ("for buffer in buffers:", "    buffer.free()")
    yield "transport.close()"
    # Unbuffered, print would write the newline separately, and the ranks' lines would mix.
    yield r'print(f"rank {rank()}: every byte arrived\n", end="", flush=True)'
