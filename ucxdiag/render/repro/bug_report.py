"""A bug report under the headings of UCX's issue template.

Whatever comes from the report goes into a code block, where it cannot turn into markup.
"""

import re
from collections.abc import Iterable, Iterator

from ucxdiag.model.cell import Cell
from ucxdiag.model.report import Report
from ucxdiag.model.settings import describe_variables
from ucxdiag.model.stack import Host
from ucxdiag.render.checkup import format_settings, format_stack
from ucxdiag.render.facts import Fact, collect_facts
from ucxdiag.render.markdown import format_code_block
from ucxdiag.render.repro.command import SCRIPT_FILE, find_hosts, is_launched
from ucxdiag.render.repro.script import can_show_verdict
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
#: The facts that get a block of their own, and its heading.
_LONG_FACTS = {
    Fact.FRAMES: "Frames, innermost first",
    Fact.OUTPUT: "Output",
    Fact.ENVIRONMENT: "UCX variables in the first process, once it had started",
}
_MAX_OTHER_SETTINGS = 12
#: Commands for what UCX's template asks for and a report does not hold.
_NOT_COLLECTED = """\
ucx_info -v                 # version and configure flags
ucx_info -d                 # transports and devices
ibv_devinfo -vv             # or ibstat; on hosts with RDMA devices
rpm -q rdma-core || dpkg -l rdma-core; ofed_info -s
nvidia-smi
python3 -m pip list | grep -iE 'mpi4py|ucx|nixl|cuda|cupy|rmm|torch|numba'
UCX_LOG_LEVEL=data sh run.sh   # needs a UCX built with --enable-logging"""


def format_bug_report(cell: Cell, report: Report, script: str, command: str) -> str:
    """Return the bug report for a cell, in Markdown, with its script and command line."""
    facts = collect_facts(cell, report)
    parts = [
        f"# {_format_title(cell, report)}",
        "### Describe the bug",
        *_describe_bug(cell, report, facts),
        "### Steps to Reproduce",
        *_describe_steps(cell, report, script, command),
        "### Setup and versions",
        *_describe_setup(cell, report),
        "### Additional information",
        *_describe_additional(facts),
    ]
    return "\n\n".join(parts) + "\n"


def _format_title(cell: Cell, report: Report) -> str:
    version = re.sub(r"[^\d.]", "", cell.ucx_version or report.stack.ucx.version or "")
    memory = " and ".join(dict.fromkeys(cell.allocators))
    subject = f"{cell.transport} {cell.operation} of {memory} memory"
    outcome = "Software route" if cell.has_slow_route else _OUTCOMES[cell.verdict]
    return f"{outcome} in {subject}, UCX {version}"


def _describe_bug(cell: Cell, report: Report, facts: dict[Fact, str]) -> Iterator[str]:
    if report.emulated:
        yield "**This was seen with an emulated CUDA driver, not a real GPU.**"
    yield (
        f"Two processes start up in the order `{cell.order}` and run `{cell.operation}` over "
        f"`{cell.transport}`, checking every byte. The script below has the exact steps."
    )
    short = {name: text for name, text in facts.items() if name not in _LONG_FACTS}
    yield _code_block(f"{name + ':':19}{text}" for name, text in short.items())
    for finding in report.findings:
        if finding.id == cell.finding and finding.layer not in ("", "UCX"):
            yield "ucxdiag does not put this down to UCX itself. Check before filing it there:"
            yield _code_block([f"{finding.id} ({finding.layer}): {finding.summary}"])
            break
    if other_settings := _list_other_settings(cell, report):
        yield "The same steps with other settings:"
        yield _code_block(other_settings)


def _list_other_settings(cell: Cell, report: Report) -> list[str]:
    others = [other for other in report.cells if other.case == cell.case and other.id != cell.id]
    ran = [other for other in others if other.verdict != "skipped"][:_MAX_OTHER_SETTINGS]
    return [f"{other.verdict:14}{describe_variables(other.settings)}" for other in ran]


def _describe_steps(cell: Cell, report: Report, script: str, command: str) -> Iterator[str]:
    if len(find_hosts(cell, report)) > 1:
        yield "The two processes were on different hosts." + (
            "" if is_launched(cell) else " The script runs both on one, which may matter."
        )
    if not can_show_verdict(cell, report):
        yield "The script passes: this UCX has no call that would show the wrong type."
    yield _code_block([command], "sh")
    yield f"<details><summary>{SCRIPT_FILE}</summary>"
    yield _code_block([script.rstrip()], "python")
    yield "</details>"


def _describe_setup(cell: Cell, report: Report) -> Iterator[str]:
    stack = report.stack
    unnamed = Host(name="", ucx=stack.ucx, mpi=stack.mpi, cuda=stack.cuda)
    for host in find_hosts(cell, report) or [unnamed]:
        yield _code_block([*format_stack(host), *format_settings(host.ucx)])


def _describe_additional(facts: dict[Fact, str]) -> Iterator[str]:
    for name, heading in _LONG_FACTS.items():
        if name in facts:
            yield f"{heading}:"
            yield _code_block([facts[name]])
    yield "Not collected. Attach the output of these, and UCX's `config.log` if you built it:"
    yield _code_block([_NOT_COLLECTED], "sh")


def _code_block(lines: Iterable[str], language: str = "") -> str:
    return format_code_block([printable_lines("\n".join(lines))], language)
