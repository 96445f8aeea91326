"""From a plan to cells, and from ranks to pairs."""

import re
import time
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ucxdiag import axes
from ucxdiag.cli.main import run
from ucxdiag.cluster.ranks import RankInfo, read_rank_info
from ucxdiag.errors import UserError
from ucxdiag.findings.catalogue import CATALOGUE
from ucxdiag.matrix.layout import lay_out, make_spec
from ucxdiag.matrix.pairing import pair_ranks, replace_lost
from ucxdiag.model.cell import column_name
from ucxdiag.model.plan import Plan, list_vary_combinations
from ucxdiag.names import parse_vary
from ucxdiag.text import format_hostlist

SEEDED = settings(derandomize=True, max_examples=200, deadline=None)


def cells(plan, installed=lambda module: True):
    layout = lay_out(plan, installed)
    return [
        make_spec(case, column, column.change)
        for column in layout.columns
        for case in layout.cases_for(column)
    ]


@pytest.mark.parametrize(
    "record",
    [*axes.ALLOCATORS.values(), *axes.OPERATIONS.values(), *axes.TRANSPORTS.values()],
    ids=lambda record: record.name,
)
def test_every_record_has_its_code_and_names_only_what_exists(record):
    assert callable(record.code) and re.fullmatch("[a-z-]+", record.name)
    assert set(record.presets) <= set(axes.PRESETS)
    assert set(getattr(record, "transports", None) or ()) <= set(axes.TRANSPORTS)
    suspect = getattr(record, "failure_signature", None)
    assert (
        suspect.finding if suspect else getattr(record, "slow_finding", "no-fault")
    ) in CATALOGUE


def test_cell_ids_are_a_contract():
    plan = Plan(transports=["mpi"], allocators=["vmm"], orders=["init-first"])
    plan.operations = ["send"]
    plan.vary = {"UCX_TLS": ["^sm,tcp"]}
    assert [cell.id.removeprefix("mpi/vmm/init-first/send/") for cell in cells(plan)] == [
        "site",
        "UCX_MEMTYPE_CACHE=y+UCX_MEM_EVENTS=yes",
        "UCX_MEMTYPE_CACHE=n+UCX_MEM_EVENTS=yes",
        "UCX_MEMTYPE_CACHE=y+UCX_MEM_EVENTS=no",
        "UCX_MEMTYPE_CACHE=n+UCX_MEM_EVENTS=no",
        "UCX_MEM_CUDA_HOOK_MODE=reloc",
        "UCX_TLS=%5Esm,tcp",
    ]


@pytest.mark.parametrize("preset", axes.PRESETS)
def test_no_preset_repeats_a_cell_or_risks_the_gpu(preset):
    planned = cells(Plan(preset=preset))
    assert max(Counter(cell.id for cell in planned).values()) == 1
    assert not [
        one for one in planned if "managed" in one.allocators or one.operation == "pressure"
    ]


def test_the_full_preset_covers_every_other_name():
    planned = cells(Plan(preset="full"))
    assert {cell.operation for cell in planned} == set(axes.OPERATIONS) - {"pressure"}
    assert {cell.allocator for cell in planned} == set(axes.ALLOCATORS) - {"managed"}
    assert {cell.order for cell in planned} == set(axes.ORDERS)
    assert any(cell.peer_allocator for cell in planned)


def test_what_is_not_installed_is_named_unless_it_was_asked_for():
    layout = lay_out(Plan(preset="quick"), lambda module: False)
    assert {case.transport for case in layout.cases} == {"mpi"}
    assert layout.left_out == [f"{name}: not installed." for name in ("ucx-py", "ucxx", "nixl")]
    assert {cell.transport for cell in cells(Plan(transports=["ucxx"]), lambda _: False)} == {
        "ucxx"
    }


def test_values_are_never_split_at_commas_or_equals_signs():
    vary = parse_vary(["ucx_tls=sm,self", "UCX_TLS=all", "A=b=c"])
    assert vary == {"UCX_TLS": ["sm,self", "all"], "A": ["b=c"]}
    assert [len(change) for change in list_vary_combinations(vary)] == [1, 1, 1, 2, 2]


def test_too_many_cells_are_refused_quickly():
    began = time.monotonic()
    with pytest.raises(UserError, match="100,000 cells"):
        lay_out(Plan(vary={f"V{n}": ["0", "1"] for n in range(5000)}))
    assert time.monotonic() - began < 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--vary", "UCX_TLS"], "NAME=VALUE"),
        (["--preset", "fast"], "quick, default, full"),
        (["--timeout", "nan"], "positive number"),
        (["--jobs", "0"], "--jobs"),
        (["--isolate", "--jobs", "4"], "one test at a time"),
        (["--json", "/nowhere/report.json"], "no directory"),
        (["--resume", "/nowhere/report.json"], "/nowhere/report.json"),
    ],
)
def test_bad_options_get_one_line(options, words, capsys):
    assert run(["matrix", *options]) == 3
    output, errors = capsys.readouterr()
    assert not output and errors.count("\n") == 1 and words in errors


changes = st.dictionaries(st.sampled_from(["A", "B"]), st.none() | st.text(max_size=6))


@SEEDED
@given(changes, changes)
def test_different_settings_have_different_names(one, other):
    assert (column_name(one) == column_name(other)) == (one == other)
    assert "/" not in column_name(one)


@SEEDED
@given(st.lists(st.integers(1, 5), min_size=1, max_size=9))
def test_every_rank_is_paired_within_and_across_hosts(counts):
    host_of = dict(enumerate(f"h{n}" for n, count in enumerate(counts) for _ in range(count)))
    pairs = pair_ranks(host_of)
    assert len(set(pairs)) == len(pairs) and all(a != b for a, b in pairs)
    within = {rank for pair in pairs if host_of[pair[0]] == host_of[pair[1]] for rank in pair}
    across = {rank for pair in pairs if host_of[pair[0]] != host_of[pair[1]] for rank in pair}
    assert within == {rank for rank, host in host_of.items() if counts[int(host[1:])] > 1}
    assert across == (set(host_of) if len(counts) > 1 else set())


def test_host_names_collapse_into_ranges():
    names = ["gpu001", "gpu002", "gpu004", "gpu9", "login", "r1n1", "r1n2", "gpu002"]
    assert format_hostlist(names) == "gpu[9,001-002,004],login,r1n[1-2]"


@pytest.mark.parametrize(
    ("environment", "place"),
    [
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, RankInfo()),
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "1"}, RankInfo()),
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "8"}, RankInfo(3, 8, one_host=False)),
        (
            {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1", "PMI_RANK": "1", "PMI_SIZE": "2"},
            RankInfo(1, 2, one_host=False),
        ),
    ],
    ids=["batch-script", "interactive-shell", "step", "mpiexec-in-slurm"],
)
def test_the_innermost_launcher_gives_the_rank(environment, place):
    assert read_rank_info(environment) == place


@pytest.mark.parametrize(
    ("lost", "expected"),
    [(set(), None), ({3}, [(0, 1), (0, 2), (1, 2)]), ({2, 3}, [(0, 1)]), ({1, 2, 3}, None)],
)
def test_a_rank_that_loses_its_partner_gets_another(lost, expected):
    host_of = {0: "a", 1: "a", 2: "b", 3: "b"}
    assert replace_lost(pair_ranks(host_of), lost, host_of.get) == expected
