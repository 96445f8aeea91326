"""The schemas, and the JSON and exit statuses of the commands that look at something."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from released_support import (
    CAPTURES,
    FIXTURES,
    GUARD_IN_USE,
    GUARD_PROVED,
    NIXL,
    REPORT,
    REPORTS,
    SWEEP,
    assert_kept,
    checked,
    released,
    ucxdiag,
)

no_gpu = pytest.mark.skipif(any(Path("/dev").glob("nvidia[0-9]*")), reason="this host has a GPU")
TYPES = {str: "string", int: "integer", type(None): "null"}
CRASH_LOG = FIXTURES / "released/crash.log"


def forms(node, schema):
    """A node's alternatives by JSON type, however the schema names or nests its definitions."""
    if "$ref" in node:
        return forms(schema["$defs"][node["$ref"].rpartition("/")[2]], schema)
    if "anyOf" in node:
        return {kind: form for one in node["anyOf"] for kind, form in forms(one, schema).items()}
    kinds = node.get("type") or [TYPES[type(value)] for value in node["enum"]]
    return dict.fromkeys([kinds] if isinstance(kinds, str) else kinds, node)


def children(form):
    found = form.get("properties", {}) | dict(enumerate(form.get("prefixItems", [])))
    inner = {"[]": form.get("items"), "{}": form.get("additionalProperties")}
    return found | {name: node for name, node in inner.items() if isinstance(node, dict)}


def assert_compatible(old, new, schemas, where="$"):
    for key in old.keys() & {"default", "const"}:
        assert new.get(key, "none") == old[key], f"{where}: {key}"
    before, after = forms(old, schemas[0]), forms(new, schemas[1])
    assert after.keys() == before.keys(), f"{where}: type"
    for kind, form in before.items():
        now = after[kind]
        assert not set(form.get("enum", [])) - set(now.get("enum", [])), f"{where}: values"
        assert set(now.get("required", [])) == set(form.get("required", [])), f"{where}: required"
        for name, child in children(form).items():
            assert name in children(now), f"{where}.{name} is gone"
            assert_compatible(child, children(now)[name], schemas, f"{where}.{name}")


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("kind", ["report", "plan"])
def test_schema(cli, kind, capture):
    schemas = released(f"{capture}/{kind}.schema"), json.loads(cli("schema", kind).out)
    assert_compatible(*schemas, schemas)


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.stem)
def test_saved_reports_fit_the_schema(cli, path):
    jsonschema.validate(json.loads(path.read_text()), json.loads(cli("schema", "report").out))


@pytest.fixture
def ask(tmp_path):
    def run(command, *arguments, status, finding, stdin=""):
        done = ucxdiag(command, "--format", "json", *arguments, cwd=tmp_path, stdin=stdin)
        assert done.returncode == status, done.stderr
        document = checked(command, done.stdout)
        assert finding in [one["id"] for one in document["findings"]]
        return document

    return run


@no_gpu
def test_doctor_without_a_gpu(ask):
    found = ask("doctor", "--timeout", 60, status=3, finding="stack-incomplete")
    assert_kept({"status": "unknown", "host_results": [{"status": "unknown"}]}, found)


@no_gpu
def test_doctor_as_a_health_check(tmp_path):
    done = ucxdiag("doctor", "--format", "text", cwd=tmp_path)
    status, _, performance = done.stdout.splitlines()[0].partition("|")
    assert (done.returncode, status.partition(":")[0]) == (3, "UNKNOWN")
    assert "gpus=0" in performance.split()


@no_gpu
def test_matrix_without_a_gpu(tmp_path):
    done = ucxdiag("matrix", "--preset", "quick", "--json", "r.json", cwd=tmp_path)
    assert done.returncode == 3
    wanted = {"schema_version": 1, "status": "unknown", "recommendation": None}
    assert_kept(wanted, json.loads((tmp_path / "r.json").read_text()))


@pytest.mark.parametrize(
    ("log", "status", "finding", "severity"),
    [
        ("step 1 done\n", 0, "no-fault", "info"),
        (
            "[node1:88 :0] parser.c:2036 UCX WARN unused environment variable: UCX_MEMTYPE_CAHCE\n",
            1,
            "env-var-unused",
            "warning",
        ),
        (CRASH_LOG.read_text(), 2, "memtype-misdetect", "critical"),
    ],
    ids=["ok", "warning", "critical"],
)
def test_explain(cli, tmp_path, log, status, finding, severity):
    files = tmp_path / "job.out", tmp_path / "job.err"
    files[0].write_text(log)
    files[1].touch()
    for options in [], ["--format", "text"]:
        done = cli("explain", *files, *options)
        assert (done.status, done.out.startswith("{")) == (status, False)
    done = cli("explain", *files, "--format", "json")
    first = checked("explain", done.out)["findings"][0]
    assert (done.status, first["id"], first["severity"]) == (status, finding, severity)
    assert first["confidence"] in ("high", "medium", "low")


@pytest.mark.parametrize("arguments", [[], ["-"]])
def test_explain_reads_standard_input(ask, arguments):
    ask("explain", *arguments, stdin=CRASH_LOG.read_text(), status=2, finding="memtype-misdetect")


def test_try_finds_a_cure(ask, tmp_path):
    command = ["sh", "-c", '[ "$UCX_CURE" = y ] || kill -SEGV $$']
    options = ["--vary", "UCX_CURE=y", "--repeat", 2, "--timeout", 60, "--logs", "logs"]
    found = ask("try", *options, "--", *command, status=2, finding="cured-by-setting")
    advice = {"set": {"UCX_CURE": "y"}, "unset": [], "verified": True}
    assert_kept({"command": command, "recommendation": advice}, found)
    first = found["runs"][0]
    assert (first["settings"], first["failures"]) == ({}, first["runs"])
    (cure,) = (one for one in found["runs"] if one["settings"] == advice["set"])
    assert_kept({"failures": 0, "confirmation": {"verdict": "confirmed", "failures": 0}}, cure)
    assert any((tmp_path / "logs").iterdir())


def test_try_fails_a_run_on_a_line_of_its_output(ask):
    command = ["sh", "-c", '[ "$UCX_CURE" = y ] || echo residual is nan']
    options = ["--fail-on", "is (nan|inf)$", "--vary", "UCX_CURE=y"]
    found = ask("try", *options, "--", *command, status=2, finding="cured-by-setting")
    advice = {"set": {"UCX_CURE": "y"}, "verified": True, "confirmation": {"witnessed": False}}
    assert_kept({"recommendation": advice, "buffers": [], "stacks": [], "guard": None}, found)
    unchanged = found["runs"][0]
    assert unchanged["failures"] == unchanged["runs"] > 0
    assert unchanged["statuses"] == dict.fromkeys(unchanged["endings"], 0)


def test_try_stops_at_a_command_that_cannot_run_twice(ask):
    command = ["sh", "-c", "mkdir results || exit 9; kill -SEGV $$"]
    found = ask("try", "--", *command, status=2, finding="not-repeatable")
    assert found["recommendation"] is None
    assert -11 in found["runs"][0]["statuses"].values()


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("try --format text true", 0),
        ("try ./missing", 3),
        ("imports --repeat 1 --format text zlib", 0),
        ("imports --repeat 1 missing_module", 3),
    ],
)
def test_exit_statuses_of_experiments(tmp_path, line, status):
    done = ucxdiag(*line.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout.startswith("{")) == (status, False)


def test_imports_finds_a_safe_order(ask, tmp_path):
    (tmp_path / "a.py").touch()
    (tmp_path / "b.py").write_text("import sys\nassert 'a' not in sys.modules")
    options = ["--repeat", 1, "--timeout", 60, "--python", sys.executable]
    found = ask("imports", *options, "a", "b", status=2, finding="not-ucx")
    assert_kept({"safe_order": ["b", "a"], "every_order": True}, found)
    (bad,) = (one for one in found["runs"] if one["failures"])
    assert (bad["modules"], bad["faults"]) == (["a", "b"], {"import-error": bad["runs"]})


@pytest.mark.parametrize(
    ("failure", "fault", "finding"),
    [
        ("os.kill(os.getpid(), 11)", "import-crash", "not-ucx"),
        ("atexit.register(os.kill, os.getpid(), 11)", "exit-crash", "exit-order-crash"),
    ],
)
def test_imports_names_a_crash(ask, tmp_path, failure, fault, finding):
    (tmp_path / "a.py").write_text(f"import atexit, os\n{failure}")
    found = ask("imports", "--repeat", 1, "a", status=2, finding=finding)
    assert_kept({"safe_order": None, "runs": [{"faults": {fault: 1}}]}, found)


def test_imports_warns_of_two_builds(ask, tmp_path):
    names = ["libcudart.so.11", "libcudart.so.12"]
    for name in names:
        build = ["cc", "-shared", "-xc", "/dev/null", f"-Wl,-soname,{name}", "-o", tmp_path / name]
        subprocess.run(build, check=True)
    loads = "".join(f"ctypes.CDLL({str(tmp_path / name)!r})\n" for name in names)
    (tmp_path / "a.py").write_text(f"import ctypes\n{loads}")
    found = ask("imports", "--repeat", 1, "a", status=1, finding="library-version-mix")
    copies = [{"version": "11", "module": "a"}, {"version": "12", "module": "a"}]
    assert_kept([{"name": "libcudart", "copies": copies}], found["duplicates"])


def edited(tmp_path, path, name, **fields):
    report = json.loads(path.read_text())
    (cell,) = (one for one in report["cells"] if one["id"] == name)
    cell.update(fields)
    (tmp_path / "new.json").write_text(json.dumps(report))
    return tmp_path / "new.json"


@pytest.mark.parametrize(
    ("allocator", "verdict", "key", "statuses"),
    [
        ("driver", "segfault", "broken", (2, "critical")),
        ("driver-dlsym", "pass", "fixed", (0, "ok")),
        ("driver-dlsym", "hang", "changed", (0, "ok")),
        ("driver", "skipped", "only_old", (0, "ok")),
    ],
)
def test_diff_of_one_cell(cli, tmp_path, allocator, verdict, key, statuses):
    name = f"mpi/{allocator}/after-traffic/send/site"
    new = edited(tmp_path, REPORT, name, verdict=verdict)
    done = cli("diff", REPORT, new, "--format", "json")
    found = checked("diff", done.out)
    assert ((done.status, found["status"]), found[key]) == (statuses, [name])
    assert cli("diff", REPORT, new).status == done.status


def test_diff_of_an_edge_allocator(cli, tmp_path):
    old = edited(tmp_path, REPORT, "mpi/pitched/after-traffic/send/site", verdict="pass")
    assert cli("diff", old, REPORT).status == 1


def test_diff_of_bandwidth(cli, tmp_path):
    cells = json.loads(SWEEP.read_text())["cells"]
    cell = next(one for one in cells if one["bandwidth"])
    slow = cell["bandwidth"] | dict.fromkeys(["low", "median", "high"], 0.001)
    done = cli("diff", SWEEP, edited(tmp_path, SWEEP, cell["id"], bandwidth=slow), "-f", "json")
    change = {"cell": cell["id"], "old": cell["bandwidth"]["median"], "new": 0.001}
    assert_kept([change], checked("diff", done.out)["bandwidth"])


def test_diff_of_the_saved_reports(cli):
    done = cli("diff", REPORT, SWEEP, "-f", "json")
    found, old = checked("diff", done.out), released("diff")
    assert done.status == cli("diff", REPORT, SWEEP).status == old["exit"]
    assert_kept(old["json"], found)
    assert ["1.9.0", "1.22.0"] in [[one["old"], one["new"]] for one in found["stack"]]
    assert set(old["settings"]) <= {one["name"] for one in found["settings"]}
    assert found["advice"]


def test_diff_of_a_route(cli, tmp_path):
    slow, fast = json.loads(NIXL.read_text())["cells"]
    before = edited(tmp_path, NIXL, slow["id"], route=fast["route"])
    done = cli("diff", before, NIXL, "-f", "json")
    change = {"cell": slow["id"], "old": fast["route"], "new": slow["route"]}
    assert_kept([change], checked("diff", done.out)["routes"])
    assert done.status == 1


@pytest.mark.parametrize("path", [GUARD_PROVED, GUARD_IN_USE, NIXL], ids=lambda path: path.stem)
def test_a_report_does_not_differ_from_itself(cli, path):
    done = cli("diff", path, path, "-f", "json")
    lists = ["broken", "fixed", "changed", "only_old", "only_new", "routes", "advice"]
    assert_kept({name: [] for name in lists}, checked("diff", done.out))
    assert done.status == 0


def test_several_reports_at_once(cli):
    done = cli("report", GUARD_IN_USE, NIXL, GUARD_PROVED, "--format", "json")
    found = checked("report", done.out)
    assert (done.status, found["status"]) == (0, "critical")
    for row, path in zip(found["reports"], [GUARD_IN_USE, NIXL, GUARD_PROVED], strict=True):
        saved = json.loads(path.read_text())
        copied = ["status", "complete", "emulated", "started"]
        assert_kept({name: saved[name] for name in copied}, row)
        assert_kept({name: saved["stack"][name] for name in ("ucx", "mpi", "cuda")}, row["stack"])
        fix = saved["recommendation"]
        assert_kept(fix if fix["set"] else None, row["recommendation"])
        failing = [
            cell["id"] for cell in saved["cells"] if cell["site"] and cell["verdict"] != "pass"
        ]
        assert (row["name"], row["failing"], row["hosts_at_fault"]) == (path.stem, failing, [])
