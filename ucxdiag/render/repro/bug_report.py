"""A bug report under the headings of UCX's issue template.

Whatever comes from the report goes into a code block, where it cannot turn into markup.
"""

import re
from collections.abc import Iterable, Iterator

from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe
from ucxdiag.model.stack import Host
from ucxdiag.render.checkup import settings_lines, stack_lines
from ucxdiag.render.facts import Fact, facts_of
from ucxdiag.render.markdown import fenced
from ucxdiag.render.repro.command import SCRIPT_FILE, hosts_of, is_launched
from ucxdiag.render.repro.script import can_show
from ucxdiag.text import printable_lines

_OUTCOMES = {
    "pass": "No failure",
    "misdetected": "Wrong memory type",
    "segfault": "Crash",
    "corrupt": "Wrong data",
    "hang": "Hang",
    "error": "Error",
    "exit-crash": "Crash at exit",
    "out-of-memory": "Out of memory",
}
#: These get a block of their own, under this heading.
_LONG_FACTS = {
    Fact.FRAMES: "Frames, innermost first",
    Fact.OUTPUT: "Output",
    Fact.ENVIRONMENT: "UCX variables in the first process, once it had started",
}
_RELATED_SHOWN = 12
_STILL_WANTED = """\
ucx_info -v                 # version and configure flags
ucx_info -d                 # transports and devices
ibv_devinfo -vv             # or ibstat; on hosts with RDMA devices
rpm -q rdma-core || dpkg -l rdma-core; ofed_info -s
nvidia-smi
python3 -m pip list | grep -iE 'mpi4py|ucx|nixl|cuda|cupy|rmm|torch|numba'
UCX_LOG_LEVEL=data sh run.sh   # needs a UCX built with --enable-logging"""


def bug_report(cell: Cell, report: Report, script: str, command: str) -> str:
    facts = facts_of(cell, report)
    parts = [
        f"# {_title(cell, report)}",
        "### Describe the bug",
        *_description(cell, report, facts),
        "### Steps to Reproduce",
        *_steps(cell, report, script, command),
        "### Setup and versions",
        *(_code([*stack_lines(host), *settings_lines(host.ucx)]) for host in _hosts(cell, report)),
        "### Additional information",
        *_additional(facts),
    ]
    return "\n\n".join(parts) + "\n"


def _title(cell: Cell, report: Report) -> str:
    version = re.sub(r"[^\d.]", "", cell.ucx_version or report.stack.ucx.version or "")
    memory = " and ".join(dict.fromkeys(cell.allocators))
    subject = f"{cell.transport} {cell.operation} of {memory} memory"
    outcome = "Software route" if cell.has_slow_route else _OUTCOMES[cell.verdict]
    return f"{outcome} in {subject}, UCX {version}"


def _description(cell: Cell, report: Report, facts: dict[Fact, str]) -> Iterator[str]:
    if report.emulated:
        yield "**This was seen with an emulated CUDA driver, not a real GPU.**"
    yield (
        f"Two processes start up in the order `{cell.order}` and run `{cell.operation}` over "
        f"`{cell.transport}`, checking every byte. The script below has the exact steps."
    )
    short = {name: text for name, text in facts.items() if name not in _LONG_FACTS}
    yield _code(f"{name + ':':19}{text}" for name, text in short.items())
    for found in report.findings:
        if found.id == cell.finding and found.layer not in ("", "UCX"):
            yield "ucxdiag does not put this down to UCX itself. Check before filing it there:"
            yield _code([f"{found.id} ({found.layer}): {found.summary}"])
            break
    if related := _related(cell, report):
        yield "The same steps with other settings:"
        yield _code(related)


def _related(cell: Cell, report: Report) -> list[str]:
    others = [one for one in report.cells if one.case == cell.case and one.id != cell.id]
    ran = [one for one in others if one.verdict != "skipped"][:_RELATED_SHOWN]
    return [f"{one.verdict:14}{describe(one.settings)}" for one in ran]


def _steps(cell: Cell, report: Report, script: str, command: str) -> Iterator[str]:
    if len(hosts_of(cell, report)) > 1:
        yield "The two processes were on different hosts." + (
            "" if is_launched(cell) else " The script runs both on one, which may matter."
        )
    if not can_show(cell, report):
        yield "The script passes: this UCX has no call that would show the wrong type."
    yield _code([command], "sh")
    yield f"<details><summary>{SCRIPT_FILE}</summary>"
    yield _code([script.rstrip()], "python")
    yield "</details>"


def _hosts(cell: Cell, report: Report) -> list[Host]:
    stack = report.stack
    return hosts_of(cell, report) or [Host(name="", ucx=stack.ucx, mpi=stack.mpi, cuda=stack.cuda)]


def _additional(facts: dict[Fact, str]) -> Iterator[str]:
    for name, heading in _LONG_FACTS.items():
        if name in facts:
            yield f"{heading}:"
            yield _code([facts[name]])
    yield "Not collected. Attach the output of these, and UCX's `config.log` if you built it:"
    yield _code([_STILL_WANTED], "sh")


def _code(lines: Iterable[str], language: str = "") -> str:
    return fenced([printable_lines("\n".join(lines))], language)
