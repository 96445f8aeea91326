"""From what supervisors saw to verdicts, and from verdicts to blame."""

import pytest
from msgspec.structs import replace

from ucxdiag.findings.hosts import judge_hosts, plan_cross_checks
from ucxdiag.findings.site import Circumstances
from ucxdiag.findings.speed import find_slow_transfers
from ucxdiag.findings.status import conclude
from ucxdiag.fix.audit import Coverage, judge_setting
from ucxdiag.fix.comparison import compare_columns
from ucxdiag.matrix.attempts import Attempt, combine_attempts, is_settled
from ucxdiag.matrix.layout import SITE, Case, Column, make_spec
from ucxdiag.matrix.verdicts import judge_records
from ucxdiag.model.cell import Bandwidth, Cell
from ucxdiag.model.plan import KnownFailure, Plan
from ucxdiag.model.report import Pair, Report
from ucxdiag.model.settings import Change
from ucxdiag.model.stack import Host, Setting, Stack
from ucxdiag.model.worker_protocol import Allocation, Outcome, Signal, Stage, WorkerRecord

SPEC = make_spec(Case("mpi", "driver", None, "after-traffic", "send"), SITE, SITE.change)


def cell(verdict="pass", allocator="driver", column=SITE, **fields):
    spec = make_spec(Case("mpi", allocator, None, "after-traffic", "send"), column, column.change)
    known = {name: getattr(spec, name) for name in spec.__struct_fields__}
    failed = verdict not in ("pass", "skipped")
    stage = "transfer" if failed else None
    return Cell(**known, verdict=verdict, stage=stage, failures=int(failed), **fields)


def crashed(rank, address):
    buffer = Allocation(SPEC.id, 0x1000, 8, "cuda", None)
    stage = Stage("transfer", SPEC.id, 8)
    return WorkerRecord(rank=rank, stage=stage, signal=Signal(11, address), allocations=[buffer])


def test_an_innocent_peer_that_dies_first_is_not_blamed():
    (found,) = judge_records([SPEC], [crashed(1, 0), crashed(0, 0x1004)], 60).cells
    assert (found.crash.rank, found.crash.in_device_buffer) == (0, True)


@pytest.mark.parametrize("address", [0, 0x1004], ids=["anywhere", "in-the-device-buffer"])
def test_a_peer_that_skipped_does_not_hide_a_segfault(address):
    skip = Outcome(SPEC.id, "skipped", "cupy cannot be imported")
    peer = WorkerRecord(rank=1, stage=Stage("allocate", SPEC.id), exit_code=1, outcomes=[skip])
    (found,) = judge_records([SPEC], [peer, crashed(0, address)], 60).cells
    assert (found.verdict, found.crash.rank) == ("segfault", 0)


@pytest.mark.parametrize(
    "second",
    [
        WorkerRecord(rank=1, stage=Stage("teardown"), exit_code=0),
        WorkerRecord(rank=1, stage=Stage("transfer", SPEC.id), exit_code=0),
    ],
    ids=["never-ran-it", "left-early"],
)
def test_a_pass_needs_both_sides(second):
    first = WorkerRecord(
        rank=0, stage=Stage("teardown"), exit_code=0, outcomes=[Outcome(SPEC.id, "pass")]
    )
    assert judge_records([SPEC], [first, second], 60).cells[0].verdict == "error"


def test_a_failure_in_shared_processes_is_never_final():
    assert not is_settled([Attempt(cell("misdetected", isolated=False), exclusive=False)])
    assert is_settled([Attempt(cell("misdetected"), exclusive=False)])


@pytest.mark.parametrize(
    ("first", "exclusive", "verdict"),
    [("hang", False, "pass"), ("hang", True, "hang"), ("corrupt", False, "corrupt")],
)
def test_only_crowding_is_forgiven_and_it_is_still_counted(first, exclusive, verdict):
    attempts = [Attempt(cell(first), exclusive), Attempt(cell(), True)]
    assert not is_settled(attempts)
    attempts.append(Attempt(cell(), True))
    result = combine_attempts(attempts)
    assert is_settled(attempts) and (result.verdict, result.failures, result.runs) == (
        verdict,
        1,
        3,
    )


def test_a_cell_that_no_longer_runs_is_not_cured():
    before = {"a": cell("segfault"), "b": cell()}
    effect = compare_columns(before, {"a": cell("skipped"), "b": cell("skipped")})
    assert (effect.cured, effect.remaining, effect.broken) == ([], [before["a"]], [before["b"]])


def test_a_setting_is_not_obsolete_on_no_evidence():
    setting = Setting(name="UCX_MEMTYPE_CACHE", value="n", source="environment")
    coverage = Coverage(within_host=True, across_hosts=True, rdma=True, usual_cells=True)
    assert (
        judge_setting(setting, compare_columns({"a": cell()}, {}), coverage).standing == "untested"
    )
    host_only = {"a": cell(allocator="host")}
    assert (
        judge_setting(setting, compare_columns(host_only, host_only), coverage).standing
        == "untested"
    )
    assert (
        judge_setting(setting, compare_columns({"a": cell()}, {"a": cell()}), coverage).standing
        == "obsolete"
    )


def test_slow_is_judged_against_the_stack_itself():
    def at(rate, *args):
        timed = cell("pass", *args, bandwidth=Bandwidth(size=1, median=rate, low=rate, high=rate))
        return replace(timed, operation="bandwidth")

    def findings(*cells):
        return list(
            find_slow_transfers(Report(status="ok", complete=True, emulated=False, cells=cells))
        )

    dropped = Column(Change({"UCX_TLS": None}), "drop")
    assert not findings(at(2), at(1.5, "async"))
    (pool,) = findings(at(180), at(34, "async"))
    (setting,) = findings(at(34), at(180, "driver", dropped))
    assert [(one.id, one.severity) for one in (pool, setting)] == [
        ("async-vmm-ipc", "warning"),
        ("slow-path", "warning"),
    ]


def sweep(pairs, fails):
    """One rank to a host, named after it."""
    return [
        Pair(
            ranks=(a, b),
            hosts=(f"h{a}", f"h{b}"),
            cells=[cell("segfault" if fails(a, b) else "pass")],
        )
        for a, b in pairs
    ]


@pytest.mark.parametrize(
    ("fails", "guilty"),
    [
        (lambda a, b: 2 in (a, b), {"h2"}),
        (lambda a, b: {a, b} == {2, 3}, {"h2", "h3"}),
        (lambda a, b: True, {f"h{n}" for n in range(6)}),
    ],
    ids=["one-host", "the-way-between-two", "the-usual_cells-site"],
)
def test_cross_checks_find_who_is_at_fault(fails, guilty):
    pairs = sweep([(0, 1), (2, 3), (4, 5)], fails)
    pairs += sweep(plan_cross_checks(pairs), fails)
    stack = Stack(hosts=[Host(name=f"h{n}") for n in range(6)])
    report = Report(status="unknown", complete=True, emulated=False, stack=stack, pairs=pairs)
    assert {one.name for one in judge_hosts(report, [], {}) if one.status != "ok"} == guilty


def test_of_two_hosts_the_one_that_also_fails_by_itself_is_at_fault():
    def pair(ranks, hosts, verdict):
        return Pair(ranks=ranks, hosts=hosts, cells=[cell(verdict)])

    pairs = [pair((0, 1), ("a", "a"), "pass"), pair((2, 3), ("b", "b"), "segfault")]
    pairs += [pair(ranks, ("a", "b"), "segfault") for ranks in [(0, 2), (1, 3)]]
    stack = Stack(hosts=[Host(name="a"), Host(name="b")])
    report = Report(status="unknown", complete=True, emulated=False, stack=stack, pairs=pairs)
    assert [one.status for one in judge_hosts(report, [], {})] == ["ok", "critical"]


def test_a_known_verdict_does_not_excuse_another_on_another_pair():
    cells = [cell("segfault"), cell("corrupt")]
    pairs = [Pair(ranks=(0, n), hosts=("a", "a"), cells=[one]) for n, one in enumerate(cells, 1)]
    known = KnownFailure(reason="known", allocator="driver", verdict="segfault")
    report = Report(status="unknown", complete=True, emulated=False, cells=cells[:1], pairs=pairs)
    report.plan = Plan(known_failures=[known])
    conclude(report, Circumstances(sweep=True))
    assert report.status == "critical"


def test_hosts_that_a_signal_reached_first_are_not_blamed():
    report = Report(status="unknown", complete=False, emulated=False, cells=[cell()])
    ending = "The run was interrupted by SIGTERM."
    conclude(report, Circumstances(lost={"b": "gone"}, ending=ending, sweep=True))
    assert (report.status, report.summary, report.findings) == ("unknown", ending, [])


@pytest.mark.parametrize(
    ("frames", "detected"),
    [
        (["librxe-rdmav65.so(+0x3fbf)", "libuct_ib.so.0(uct_rc_verbs_ep_am_short+0x10d)"], "host"),
        (["libuct_cuda.so.0(uct_cuda_copy_ep_get_short+0x20)"], None),
    ],
)
def test_a_copy_by_the_verbs_transport_shows_what_ucx_took_the_buffer_for(frames, detected):
    record = crashed(0, 0x1004)
    record.frames = ["libc.so.6(memcpy+0xd)", *frames]
    assert judge_records([SPEC], [record, crashed(1, 0)], 60).cells[0].detected == detected
