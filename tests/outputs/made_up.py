"""Reports for tests of the outputs, built by hand to hold exactly the case in question."""

from hypothesis import settings
from hypothesis import strategies as st

from ucxdiag.findings.action import decide_next_step
from ucxdiag.model.cell import Cell, cell_id, column_name
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Recommendation
from ucxdiag.model.stack import Cuda, Gpu, Host, Mpi, Stack, Ucx

NO_CACHE = {"UCX_MEMTYPE_CACHE": "n"}
RELOC = {"UCX_MEM_CUDA_HOOK_MODE": "reloc"}
#: The report as the contract shows it, with nothing optional.
MINIMAL = {
    "schema_version": 1,
    "status": "critical",
    "complete": True,
    "emulated": False,
    "stack": {"ucx": {"version": "1.9.0", "path": "/opt/libucp.so"}, "mpi": {}, "hosts": []},
    "cells": [
        {
            "id": name,
            "transport": "mpi",
            "allocator": "driver-dlsym",
            "order": "after-traffic",
            "operation": "send",
            "site": not change,
            "settings": change,
            "verdict": verdict,
            "detected": "host",
        }
        for name, change, verdict in [("c 1", {}, "segfault"), ("c 2", NO_CACHE, "pass")]
    ],
    "findings": [
        {
            "id": "memtype-misdetect",
            "severity": "critical",
            "summary": "UCX takes GPU memory for host memory.",
            "evidence": [],
            "next_step": "Turn the cache off.",
        }
    ],
    "recommendation": {"set": NO_CACHE, "unset": [], "verified": True},
}

_PIECES = [
    *"'\"`$\\!#;&|<>(){}[]*?~%=,^:- \t\n\r\x01\x1b\x7f\x85aé\u202e😀",
    *["$(touch pwned)", "`touch pwned`", "[exec touch pwned]", "${HOME}", "$HOME", "!!", "]]"],
    *['") os.execute("touch pwned', "</script>", "%(name)s", "false", "no", "--", "; touch pwned"],
]
#: Text made of what shells, module systems and markup give a meaning to.
awkward = st.lists(st.sampled_from(_PIECES), max_size=6).map("".join)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


def cell(allocator, verdict="pass", change=None, **fields):
    axes = {"transport": "mpi", "order": "after-traffic", "operation": "send"}
    fields = {**axes, "purpose": "vary" if change else "site", **fields}
    column = column_name(change or {})
    name = cell_id(
        fields["transport"],
        allocator,
        fields.get("peer_allocator"),
        fields["order"],
        fields["operation"],
        column,
    )
    return Cell(
        id=name,
        allocator=allocator,
        verdict=verdict,
        site=not change,
        settings=change or {},
        column=column,
        **fields,
    )


def report(*cells, version="1.22.0", **fields):
    stack = Stack(
        ucx=Ucx(version=version, path=f"/opt/ucx/{version}/lib/libucp.so.0"),
        mpi=Mpi(vendor="Open MPI", version="4.1.6"),
        cuda=Cuda(driver="580.65", version="13.0", gpus=[Gpu(name="NVIDIA H100")]),
        hosts=[Host(name="gpu001")],
    )
    failing = any(one.site and one.failed for one in cells)
    defaults = {
        "status": "critical" if failing else "ok",
        "complete": True,
        "emulated": False,
        "started": "2026-01-02T03:04:05Z",
        "stack": stack,
        "recommendation": None if failing else Recommendation(verified=True),
    }
    return Report(cells=list(cells), **{**defaults, **fields})


def with_fix(change=NO_CACHE, *, reason="The cache misses these allocations.", **fields):
    broken = cell("driver-dlsym", "segfault", reason="It died in memcpy.")
    advice = Recommendation(
        set={name: value for name, value in change.items() if value is not None},
        unset=[name for name, value in change.items() if value is None],
        verified=True,
        reasons=dict.fromkeys(change, reason),
        fixes=[broken.id],
    )
    finding = Finding(id="memtype-misdetect", severity="critical", summary="UCX is wrong.")
    fields = {"recommendation": advice, "findings": [finding], "summary": "It crashes.", **fields}
    return report(cell("driver"), broken, **fields)


def saying(text):
    """A report with `text` in every place where a user's or a process's words can land."""
    made = with_fix({"UCX_TLS": text}, reason=text, summary=text, not_tested=[text])
    made.stack.ucx.version = made.stack.mpi.vendor = made.stack.hosts[0].name = text
    broken = made.cells[1]
    broken.reason = broken.log = text
    broken.environment = {"UCX_TLS": text}
    made.cells += [cell("vmm", "skipped", reason=text), cell(text, "error", {"UCX_X": "x"})]
    made.cells[-1].id = made.cells[-1].transport = made.cells[-1].settings["UCX_X"] = text
    made.findings = [
        Finding(id=text, severity="critical", summary=text, evidence=[text], next_step=text)
    ]
    made.next_step = decide_next_step(made)
    return made
