"""The variables that an inference server sets, and the crash at exit of NIXL's older wheels."""

import pytest
from msgspec.structs import asdict

from ucxdiag.findings.servers import describe_servers
from ucxdiag.findings.site import Circumstances
from ucxdiag.findings.status import conclude
from ucxdiag.inventory.probes.servers import find_servers
from ucxdiag.matrix.layout import SITE, Case, lay_out, make_spec
from ucxdiag.matrix.verdicts import judge_records
from ucxdiag.model.cell import Cell
from ucxdiag.model.plan import Plan
from ucxdiag.model.report import Report
from ucxdiag.model.stack import Host, Nixl, Server, Stack
from ucxdiag.model.worker_protocol import Outcome, Signal, Stage, WorkerRecord

SPEC = make_spec(Case("nixl", "driver", None, "after-traffic", "get"), SITE, SITE.change)
SET = "os.environ['UCX_A'] = '1'"


def report_of(cells, *servers, **plan):
    stack = Stack(hosts=[Host(name="pod", nixl=Nixl(servers=list(servers)))])
    state = {"status": "unknown", "complete": True, "emulated": True}
    return Report(cells=cells, stack=stack, plan=Plan(**plan), **state)


@pytest.mark.parametrize(
    ("module", "source", "variables"),
    [
        ("kv/nixl_utils.py", f"if 'UCX_A' not in os.environ:\n {SET}", {"UCX_A": "1"}),
        ("nixl/a.py", f"def f():\n if 'nixl' in sys.modules:\n  return\n {SET}", {"UCX_A": "1"}),
        ("env_override.py", "os.environ.setdefault('UCX_A', '1')", {"UCX_A": "1"}),
        ("nixl.py", "os.environ.update({'UCX_A': '1'}, UCX_B='2')", {"UCX_A": "1", "UCX_B": "2"}),
        ("nixl.py", f"if is_xpu():\n {SET}", {"UCX_A": None}),
        ("nixl.py", f"def f():\n if not is_xpu():\n  return\n {SET}", {"UCX_A": None}),
        ("nixl.py", "os.environ['UCX_A'] = devices", {"UCX_A": None}),
        ("nixl.py", f"{SET}\nos.environ['UCX_A'] = '2'", {"UCX_A": None}),
        ("nixl.py", "os.environ.get('UCX_A', '1')\nos.environ['LD_PRELOAD'] = 'x'", {}),
        ("platforms/xpu.py", SET, {}),
        ("nixl.py", f"{SET} (", None),
    ],
)
def test_variables_are_read_from_the_source(tmp_path, monkeypatch, module, source, variables):
    path = tmp_path / "vllm" / module
    path.parent.mkdir(parents=True)
    path.write_text(source)
    (tmp_path / "vllm/__init__.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    (server,) = (server for server in find_servers() if server.name == "vLLM")
    assert (server.variables if server.is_read else None) == variables


@pytest.mark.parametrize(
    ("value", "seen", "words"),
    [
        ("1", {"UCX_A": "1"}, "NIXL ran with UCX_A=1, as vLLM sets it."),
        ("1", {"UCX_A": "2"}, "not applied, since the site sets it too"),
        ("1", {}, "not applied, since NIXL did not run"),
        (None, {"UCX_TLS": "all"}, "may set UCX_A, which was not applied"),
    ],
)
def test_a_variable_is_called_applied_only_if_a_worker_had_it(value, seen, words):
    cell = Cell(**asdict(SPEC), verdict="pass", environment=seen)
    (line,) = describe_servers(report_of([cell], Server(name="vLLM", variables={"UCX_A": value})))
    assert words in line


@pytest.mark.parametrize(
    ("caller", "verdict", "finding"),
    [
        ("ld-linux-x86-64.so.2(+0x112a)", "pass", "libnl-exit-crash"),
        ("libuct_ib.so.0(+0x112a)", "exit-crash", "cell-failed"),
    ],
)
def test_only_a_crash_in_libnls_destructor_leaves_the_verdict_alone(caller, verdict, finding):
    frames = ["libnl-route-3-3ad497a3.so.200.26.0(rtnl_tc_unregister+0xc)", caller]
    ending = {"stage": Stage("teardown"), "signal": Signal(11, 8), "frames": frames}
    records = [
        WorkerRecord(rank=rank, exit_code=-11, outcomes=[Outcome(SPEC.id, "pass")], **ending)
        for rank in (0, 1)
    ]
    report = report_of(judge_records([SPEC], records, 60).cells)
    conclude(report, Circumstances())
    assert (report.cells[0].verdict, report.findings[0].id) == (verdict, finding)
    assert report.status != "ok"


@pytest.mark.parametrize(("named", "status"), [([], "warning"), (["restart"], "critical")])
def test_held_memory_is_a_warning_unless_the_restart_was_named(named, status):
    spec = make_spec(Case("nixl", "driver", None, "after-traffic", "restart"), SITE, SITE.change)
    reason = "850 MiB stayed in use after the peer was killed and removed from the agent"
    failure = {"stage": "transfer", "reason": reason, "finding": "peer-memory-held"}
    cells = [Cell(**asdict(SPEC), verdict="pass"), Cell(**asdict(spec), verdict="error", **failure)]
    report = report_of(cells, operations=named)
    conclude(report, Circumstances())
    assert report.status == status


@pytest.mark.parametrize("preset", ["quick", "default", "full"])
def test_every_preset_moves_a_kv_cache_and_full_restarts_a_peer(preset):
    cases = lay_out(Plan(preset=preset, transports=["nixl"]), lambda module: True).cases
    operations = [case.operation for case in cases]
    assert (operations.count("kv-cache"), operations.count("restart")) == (1, preset == "full")
