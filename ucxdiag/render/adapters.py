"""What a run showed of each RDMA adapter, in a few lines and as a table."""

from ucxdiag.findings.adapters import list_unused_adapters, name_adapters
from ucxdiag.model.adapters import Adapter, AdapterState
from ucxdiag.model.report import Report
from ucxdiag.render.cells import group_by
from ucxdiag.render.document import Section, limit_items

#: The groups are listed in this order.
_STATES: dict[AdapterState, str] = {
    "fails": "FAILS",
    "unavailable": "UCX cannot use",
    "down": "Link down",
    "untested": "Not tested",
    "works": "Works",
    "left-out": "Left out by the site's settings, and not tested",
}
_LIMITS = (
    "Each port was tested alone, and not timed. ucxdiag's own tests have met only Soft-RoCE, and "
    "neither mlx5 nor GPUDirect RDMA."
)


def list_adapter_lines(report: Report) -> list[str]:
    """Return a line for each state that some adapters are in, with the faults first."""
    adapters = sorted(report.adapters, key=lambda one: list(_STATES).index(one.state))
    lines = [
        f"{words}: {name_adapters(group, report)}."
        for words, group in group_by(adapters, _describe_state).items()
    ]
    if unused := list_unused_adapters(report):
        lines.append(f"Not chosen by UCX in this run: {name_adapters(unused, report)}.")
    return lines


def build_adapters_section(report: Report) -> Section:
    """Return the section with each port's result. It is empty where the hosts have no adapters."""
    lines = [
        f"{name_adapters(group, report)}: {result}"
        for result, group in group_by(report.adapters, _describe_result).items()
    ]
    return Section("RDMA adapters", [limit_items(lines, 40), _LIMITS] if lines else [])


def _describe_state(adapter: Adapter) -> str:
    words = _STATES[adapter.state]
    if adapter.state == "works":
        words += "" if adapter.carries_gpu_memory else " with host memory"
        words += " within the host, cable not tested" if adapter.peer == adapter.host else ""
    return words


def _describe_result(adapter: Adapter) -> str:
    parts = [_describe_state(adapter), adapter.reason]
    if adapter.route:
        memory = "GPU" if adapter.carries_gpu_memory else "host"
        parts.append(f"the route of {memory} memory is {adapter.route}")
    elif adapter.state == "works":
        parts.append("UCX did not show the route, but was given no other device")
    return "; ".join(filter(None, parts))
