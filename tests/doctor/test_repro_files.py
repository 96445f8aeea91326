"""What `ucxdiag repro` writes. mpi_tests/test_repro.py runs it."""

import ast
import builtins
import json
import os
import subprocess
import symtable
import sys
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ucxdiag import axes
from ucxdiag.files.report_file import encode_json
from ucxdiag.model.cell import Cell, cell_id, column_name
from ucxdiag.model.report import Report, SiteMpi
from ucxdiag.model.stack import Host, Mpi, Setting, Stack, Ucx
from ucxdiag.render.repro import build_bug_report, build_repro_files, build_script
from ucxdiag.render.repro.command import build_command_line, format_command_file

CRASHED = "mpi/driver-dlsym/after-traffic/send/site"


def cell(allocator, verdict="segfault", change=None, **fields):
    fields = {"transport": "mpi", "order": "after-traffic", "operation": "send", **fields}
    column = column_name(change or {})
    name = cell_id(
        fields["transport"], allocator, None, fields["order"], fields["operation"], column
    )
    fields |= {"site": not change, "settings": change or {}, "column": column}
    return Cell(id=name, allocator=allocator, verdict=verdict, **fields)


def report(*cells, site=(), **fields):
    ucx = Ucx(version="1.22.0", path="/home/ann/ucx/libucp.so.0", settings=list(site))
    mpi = Mpi(vendor="Open MPI", version="5.0.8")
    hosts = [Host(name=f"tiger{rank}", ranks=[rank], ucx=ucx, mpi=mpi) for rank in (0, 1)]
    stack = Stack(ucx=ucx, mpi=mpi, hosts=hosts)
    return Report(
        status="critical", complete=True, emulated=False, stack=stack, cells=list(cells), **fields
    )


USUAL = report(
    cell("driver", "pass"),
    cell("driver-dlsym", log="[tiger1:77] died in /home/ann/app", ranks=[0, 1]),
    cell("driver-dlsym", "pass", {"UCX_MEMTYPE_CACHE": "n"}),
    cell("cupy", "skipped", reason="CuPy is not installed"),
    cell("driver-dlsym", "skipped", transport="ucxx"),
    user="ann",
    home="/home/ann",
)


@pytest.fixture
def repro(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, of=USUAL):
        Path("report.json").write_bytes(encode_json(of))
        done = cli("repro", "report.json", *arguments)
        return done.status, done.out + done.err

    return call


def statements(code):
    """Without docstrings."""
    nodes = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.stmt)]
    return sum(
        not (isinstance(one, ast.Expr) and isinstance(one.value, ast.Constant)) for one in nodes
    )


def undefined_names(code):
    top = symtable.symtable(code, "repro.py", "exec")
    defined = {
        one.get_name() for one in top.get_symbols() if one.is_assigned() or one.is_imported()
    }
    tables, used = [top], set()
    for table in tables:
        tables += table.get_children()
        used |= {one.get_name() for one in table.get_symbols() if one.is_global()}
    return used - defined - set(dir(builtins))


EVERY_KIND = [
    *(
        cell(name, transport=way.name, operation=way.plain_operations[0])
        for name, way in product(axes.ALLOCATORS, axes.TRANSPORTS.values())
    ),
    *(
        cell("vmm", operation=name, transport=record.transports[0])
        for name, record in axes.OPERATIONS.items()
    ),
    *(cell("vmm", order=name) for name in axes.ORDERS),
    *(cell("vmm", verdict, peer_allocator="runtime") for verdict in ("hang", "misdetected")),
]


def test_every_cell_gets_a_short_complete_script():
    for kind in EVERY_KIND:
        code = build_script(kind, USUAL)
        assert undefined_names(code) == set(), kind.id
        assert "import ucxdiag" not in code
        # NIXL needs its memory registered and described, and a restart takes a third process.
        limit = 500 if kind.operation == "restart" else 400 if kind.transport == "nixl" else 320
        limit += 20 if kind.verdict == "misdetected" else 0  # That script also questions UCX.
        assert statements(code) < limit, kind.id
        ast.parse(code, feature_version=(3, 8))


def test_a_script_holds_only_its_own_cell():
    code = build_script(cell("driver-dlsym"), USUAL)
    assert not any(word in code for word in ("cupy", "ucxx", "Bcast", "subprocess", "CUDART"))


def test_the_script_takes_the_worker_s_steps_and_sizes():
    calls = {
        "init": "Mpi(",
        "traffic": "_host_messages(",
        "context": "Context(",
        "allocate": "buffers =",
    }
    for name, order in axes.ORDERS.items():
        main = build_script(cell("vmm", order=name), USUAL).partition("def main():")[2].splitlines()
        steps = [step for line in main for step, call in calls.items() if call in line]
        assert steps == [*order.steps, "traffic"]
    for name, operation in axes.OPERATIONS.items():
        code = build_script(cell("vmm", operation=name, transport=operation.transports[0]), USUAL)
        assert f"for size in {operation.sizes}]" in code


def test_no_f_string_holds_a_string():
    """Python 3.12 would write it out with the same quotes, which no earlier Python reads."""
    for kind in EVERY_KIND:
        for node in ast.walk(ast.parse(build_script(kind, USUAL))):
            if isinstance(node, ast.FormattedValue):
                assert "'" not in ast.unparse(node.value), kind.id


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        (CRASHED, CRASHED),
        ("Driver-Dlsym/SITE", CRASHED),
        ("driver", "mpi/driver/after-traffic/send/site"),
        ("CACHE=n", "mpi/driver-dlsym/after-traffic/send/UCX_MEMTYPE_CACHE=n"),
    ],
)
def test_a_unique_part_of_an_id_will_do(repro, typed, found):
    status, text = repro(typed)
    assert (status, text.partition(": ")[0]) == (0, found)
    (directory,) = Path().glob("repro-*")
    assert sorted(os.listdir(directory)) == ["bug-report.md", "repro.py", "run.sh"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["driver-dlsym"], f"fits 2 cells; name one:\n  {CRASHED}  (segfault)"),
        (["mpi/driver-dlsim/site"], f"the closest are:\n  {CRASHED}  (segfault)\n"),
        (["zzz"], f"these failed:\n  {CRASHED}"),
        ([], f"these failed:\n  {CRASHED}"),
        (["cupy"], "did not run: CuPy is not installed"),
        ([CRASHED, "-o", "report.json"], "it is a file"),
    ],
)
def test_bad_input_is_refused_with_a_way_forward(repro, arguments, words):
    status, text = repro(*arguments)
    assert status == 3
    assert words in text
    assert os.listdir() == ["report.json"]


def test_an_allocator_from_a_newer_release_is_refused(repro):
    status, text = repro("novel", of=report(cell("novel")))
    assert status == 3
    assert "cannot write a script for 'novel'" in text


def test_an_operation_that_the_transport_lacks_is_refused(repro):
    status, text = repro("driver", of=report(cell("driver", operation="kv-cache")))
    assert status == 3
    assert "'kv-cache' does not run over mpi" in text


def test_only_its_own_untouched_files_are_replaced(repro):
    assert repro("driver", "-o", "out")[0] == repro(CRASHED, "-o", "out")[0] == 0
    notes, code = Path("out/bug-report.md"), Path("out/repro.py").read_text()
    notes.write_text("My notes.\n" + notes.read_text())
    status, text = repro("driver", "-o", "out")
    assert status == 3
    assert "bug-report.md was edited" in text
    assert notes.read_text().startswith("My notes.")
    assert Path("out/repro.py").read_text() == code
    assert repro("driver", "-o", "out", "--force")[0] == 0


def test_the_bug_report_is_always_redacted_and_the_scripts_on_request(cli, tmp_path):
    private = Setting(name="UCX_MODULE_DIR", value="/home/ann/on-tiger1", source="environment")
    made = report(cell("driver"), site=[private])

    def list_files_with_names(*options):
        assert cli("repro", made, "driver", "-o", tmp_path / "out", *options).status == 0
        texts = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
        return [name for name, text in texts.items() if "tiger" in text or "/home/ann" in text]

    assert list_files_with_names() == ["run.sh"]
    assert list_files_with_names("--redact") == []


def test_the_bug_report_has_ucx_s_headings_and_the_cure(repro):
    repro(CRASHED, "-o", "out")
    text = Path("out/bug-report.md").read_text()
    for words in ("Describe the bug", "Steps to Reproduce", "Setup and versions", "ucx_info -v"):
        assert words in text
    assert "pass          UCX_MEMTYPE_CACHE=n" in text
    assert "mpiexec -n 2 --map-by node env" in text


def test_a_cell_on_mpi_s_own_path_is_not_forced_onto_ucx(repro):
    unforced = SiteMpi(path="ob1", uses_ucx=False, works=False, cells=[cell("vmm")])
    both = report(cell("async"), site_mpi=unforced)
    assert "OMPI_MCA_pml=ucx" in repro("async", of=both)[1]
    assert "OMPI_MCA_pml" not in repro("vmm", of=both)[1]


_PIECES = [*"'\"`$\\#;&|<>\n\r\x1b é", "$(touch pwned)", "```", "</details>", "coding: nil", '"""']


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(text=st.lists(st.sampled_from(_PIECES), max_size=6).map("".join))
def test_a_site_s_text_stays_text(tmp_path_factory, text):
    def files_saying(words):
        site = [Setting(name=name, value=words, source="/ucx.conf") for name in ("UCX_A", "UCX_B")]
        one = cell("runtime", change={"UCX_B": None, "UCX_C": words}, transport="ucxx")
        one.id = one.log = one.reason = "x" + words
        made = report(one, site=site)
        made.stack.cuda.runtime_path = words
        command = build_command_line(one, made, {})
        bug_report = {"bug-report.md": build_bug_report(one, made, command)}
        return command, build_repro_files(one, made, command) | bug_report

    command, files = files_saying(text)
    folder = tmp_path_factory.mktemp("run")
    (folder / "run.sh").write_bytes(format_command_file(command).encode())
    (folder / "repro.py").write_text("import json, os; print(json.dumps(dict(os.environ)))")
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "UCX_B": "set"}
    done = subprocess.run(["sh", folder / "run.sh"], env=variables, capture_output=True, check=True)
    seen = json.loads(done.stdout)
    assert (seen["UCX_A"], seen.get("UCX_B"), seen["UCX_C"]) == (text, None, text)

    def shape(files):
        code = [type(node) for node in ast.walk(ast.parse(files["repro.py"].encode()))]
        return code, [token.type for token in MarkdownIt().parse(files["bug-report.md"])]

    assert shape(files) == shape(files_saying("plain")[1])
