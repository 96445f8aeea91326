"""Commands, flags, choices, exit statuses, and cell and finding ids."""

import json
import re
import shlex
import shutil
from itertools import product
from pathlib import Path

import pytest
from released_support import CAPTURES, FIXTURES, PLAN, REPORT, assert_kept, released, ucxdiag

COMMANDS = "matrix doctor explain try imports recommend report diff repro schema watch guard"
AXES = {
    "transport": "mpi ucx-py ucxx ucp nixl",
    "allocator": "host runtime driver runtime-dlsym driver-dlsym cuda-python cupy async vmm "
    "async-ptsz pitched pinned rmm torch numba managed pool-ptsz graph variable ipc-import "
    "torch-expandable torch-async jax nccl pool vmm-pieces vmm-fd",
    "order": "alloc-first context-first init-first after-traffic",
    "operation": "send self strided bcast alltoall allreduce iallreduce put get reuse no-context "
    "teardown pressure bandwidth thread",
}


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Run a line in a directory that has r.json and plan.toml."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(REPORT, "r.json")
    shutil.copy(PLAN, "plan.toml")
    return lambda line: cli(*shlex.split(line))


def planned(run, options):
    done = run(f"matrix --dry-run {options}")
    assert done.status == 0, done.err
    return set(done.out.splitlines())


@pytest.mark.parametrize("command", ["", *COMMANDS.split()])
def test_help(run, command):
    short, long = run(f"{command} -h"), run(f"{command} --help")
    assert (short.status, long.status) == (0, 0)
    assert short.out == long.out != ""


def test_top_level_flags(run):
    done = run("--version")
    assert done.status == 0
    assert re.match(r"ucxdiag \d+\.\d+", done.out)
    # These two are not run: they depend on the calling shell, and one edits its files.
    assert {"--install-completion", "--show-completion"} <= set(run("--help").out.split())


@pytest.mark.parametrize("flag", ["-o", "--output"])
@pytest.mark.parametrize(
    "line",
    [
        "report r.json -f json",
        "recommend r.json -f csh",
        "diff r.json r.json -f json",
        "diff r.json r.json --format text",
        "schema report",
        "schema plan",
    ],
)
def test_output_goes_to_a_file(run, line, flag):
    printed, saved = run(line), run(f"{line} {flag} out")
    assert (printed.status, saved.status, saved.out) == (0, 0, "")
    assert Path("out").read_text() == printed.out != ""
    assert run(line.replace(" -f ", " --format ") + f" {flag} -").out == printed.out


@pytest.mark.parametrize(
    ("line", "default"),
    [("report r.json", "text"), ("diff r.json r.json", "text"), ("recommend r.json", "sh")],
)
def test_default_formats(run, line, default):
    assert run(line) == run(f"{line} --format {default}")


def test_a_report_from_standard_input(run, tmp_path):
    done = ucxdiag("recommend", "-", cwd=tmp_path, stdin=REPORT.read_text())
    assert (done.returncode, done.stdout) == (0, run("recommend r.json").out)


def test_repro_replaces_an_edited_file_only_by_force(run):
    assert run("repro r.json driver-dlsym/site").status == 0
    script = Path("repro-mpi-driver-dlsym-after-traffic-send-site/repro.py")
    script.write_text("edited")
    again = f"repro r.json driver-dlsym/site -o {script.parent}"
    assert (run(again).status, script.read_text()) == (3, "edited")
    assert run(f"{again} --force").status == 0
    assert script.read_text() != "edited"


@pytest.mark.parametrize(
    "line",
    [
        "",
        "nonsense",
        *(f"{command} --nonsense" for command in COMMANDS.split()),
        *(f"matrix --dry-run --{flag} nonsense" for flag in [*AXES, "preset", "vary", "plan"]),
        "matrix --dry-run --timeout 0",
        "matrix --dry-run --jobs 0",
        "matrix --dry-run --isolate --jobs 2",
        "doctor --format nonsense",
        "doctor --timeout 0",
        "explain missing.log",
        "try",
        "try --repeat 0 true",
        "try --fail-on '(' true",
        "watch",
        "watch --timeout nonsense true",
        "guard",
        "guard --path true",
        "imports",
        "imports 'not a name'",
        "report missing.json",
        "report plan.toml",
        "report r.json -f nonsense",
        "report r.json -o r.json",
        "recommend missing.json",
        "recommend r.json -f nonsense",
        "recommend r.json -f sh --pushenv",
        "diff r.json",
        "diff r.json missing.json",
        "repro r.json",
        "repro r.json nonsense",
        "repro r.json site",
        "schema nonsense",
    ],
)
def test_bad_usage_exits_with_3(run, line):
    done = run(line)
    assert (done.status, done.out) == (3, "")
    assert done.err
    assert "internal error" not in done.err


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("preset", ["quick", "default", "full"])
def test_a_preset_keeps_its_cells(run, preset, capture):
    # Each row stands for the product of its five lists. Packages that may be absent are left out.
    rows = ([words.split() for words in row] for row in released(f"{capture}/cells")[preset])
    ids = {"/".join(parts) for row in rows for parts in product(*row)}
    if preset == "quick":  # For NIXL it now has only the memory that servers use.
        ids = {one for one in ids if not one.startswith("nixl/") or one.startswith("nixl/driver/")}
    transports = " ".join(f"--transport {name}" for name in AXES["transport"].split())
    assert not ids - planned(run, f"--preset {preset} {transports}")


def test_the_default_preset(run):
    assert planned(run, "") == planned(run, "--preset default")


def test_every_axis_name(run):
    flags = " ".join(f"--{axis} {name}" for axis, names in AXES.items() for name in names.split())
    ids = {"/".join([*parts, "site"]) for parts in product(*map(str.split, AXES.values()))}
    assert not ids - planned(run, f"--preset quick {flags}")


def test_latency_runs_on_host_memory(run):
    options = "--preset quick --transport mpi --operation latency"
    assert "mpi/host/after-traffic/latency/site" in planned(run, options)


def test_the_spelling_of_ids(run):
    axes = "--transport mpi --allocator host --allocator vmm --order after-traffic --operation send"
    vary = "--vary ucx_tls=sm,self --vary 'OMPI_MCA_x=a/b c+d:e=f' --vary ucx_tls="
    odd = "OMPI_MCA_x=a%2Fb%20c%2Bd:e%3Df"
    columns = ["site", "UCX_TLS=sm,self", "UCX_TLS=", odd, f"{odd}+UCX_TLS=sm,self"]
    rows = ["vmm", "vmm+host"]
    ids = {f"mpi/{row}/after-traffic/send/{column}" for row in rows for column in columns}
    assert not ids - planned(run, f"--preset full {axes} {vary}")


@pytest.mark.parametrize(
    "options", ["--plan plan.toml", "--plan plan.toml --jobs 2", "--resume r.json --isolate"]
)
def test_the_saved_plan(run, options):
    saved = json.loads(REPORT.read_text())
    ids = {cell["id"] for cell in saved["cells"] if cell["purpose"] != "fix"}
    assert planned(run, f"{options} --json dry.json") == ids
    dry = json.loads(Path("dry.json").read_text())
    assert_kept({"plan": saved["plan"], "status": "unknown", "complete": False}, dry)
    assert {cell["id"] for cell in dry["cells"]} == ids


def test_flags_take_precedence_over_the_plan(run):
    planned(run, "--plan plan.toml --allocator vmm --timeout 7.5 --json dry.json")
    wanted = {"plan": {"allocators": ["vmm"], "timeout": 7.5, "preset": "quick"}}
    assert_kept(wanted, json.loads(Path("dry.json").read_text()))


@pytest.mark.parametrize(
    ("options", "guard"),
    [
        ("", False),
        ("--guard", True),
        ("--plan guard.toml", True),
        ("--resume r.json --guard", True),
    ],
)
def test_the_guard_is_part_of_the_plan(run, options, guard):
    Path("guard.toml").write_text("guard = true\n")
    planned(run, f"{options} --json dry.json")
    assert json.loads(Path("dry.json").read_text())["plan"]["guard"] is guard


def test_verbose_is_an_option_of_matrix(run):
    assert planned(run, "--preset quick --verbose") == planned(run, "--preset quick")


@pytest.mark.parametrize("capture", CAPTURES)
def test_finding_ids(capture):
    page = (FIXTURES.parents[1] / "docs/findings.md").read_text()
    documented = set(re.findall(r"^#+ `?([\w-]+)`?$", page, re.M))
    assert not set(released(f"{capture}/findings")) - documented
