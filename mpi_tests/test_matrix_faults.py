"""Each verdict, provoked by a process that really misbehaves."""

import pytest
from matrix_support import NEW, RECENT, SENDS, each, matrix, misbehaving, only

WAYS = {
    "drop-last-byte": "corrupt",
    "hang": "hang",
    "error": "error",
    "abort": "error",
    "null": "segfault",
    "crash-at-exit": "exit-crash",
    "hog": "out-of-memory",
    "flood": "pass",
    "not": "pass",
}


@pytest.mark.alone
def test_each_misbehaviour_costs_its_own_cell_only(stack, tmp_path):
    ways = each("--vary", *(f"MISBEHAVE={way}" for way in WAYS))
    options = [*only("driver"), *ways, "--timeout", "6", "--jobs", "1"]
    run = matrix(stack, RECENT, tmp_path, *options, env=misbehaving(tmp_path))
    cells = {cell["settings"]["MISBEHAVE"]: cell for cell in run.cells(purpose="vary")}
    assert {way: cell["verdict"] for way, cell in cells.items()} == WAYS
    assert "1 of 4096 bytes are wrong, from offset 4095" in cells["drop-last-byte"]["reason"]
    assert (cells["hang"]["stage"], cells["hang"]["size"]) == ("transfer", 4096)
    assert cells["abort"]["crash"]["signal"] == "SIGABRT"
    null = cells["null"]
    assert (null["crash"]["address"], null["crash"]["in_device_buffer"]) == (8, False)
    assert null["finding"] != "memtype-misdetect" and null["failures"] == null["runs"] == 2
    # Only the site's own settings decide.
    assert run.status == 0 and run.path.stat().st_size < 200_000


def test_no_fix_is_offered_for_a_fault_that_no_setting_touches(stack, tmp_path):
    env = misbehaving(tmp_path) | {"MISBEHAVE": "drop-last-byte"}
    run = matrix(stack, RECENT, tmp_path, *only("driver"), env=env)
    assert run.status == 2 and run.report["recommendation"] is None
    found = run.report["findings"][0]
    assert (found["id"], found["layer"]) == ("transfer-corrupt", "MPI")
    assert "passes over UCX alone" in found["summary"]


def test_a_crash_that_comes_and_goes_is_counted_and_not_cured(stack, tmp_path):
    env = misbehaving(tmp_path) | {"MISBEHAVE": "once"}
    run = matrix(stack, RECENT, tmp_path, *only("driver", "vmm"), env=env)
    flaky, other = run.cells(site=True)
    assert (flaky["verdict"], flaky["failures"], flaky["runs"]) == ("segfault", 1, 3)
    assert other["verdict"] == "pass"
    assert "intermittent-failure" in run.findings and run.report["recommendation"] is None


def test_a_buffer_that_is_touched_once_gets_no_verified_fix(stack, tmp_path):
    env = misbehaving(tmp_path) | {"MISBEHAVE": "touch-once"}
    run = matrix(stack, NEW, tmp_path, *only("driver", operations=()), env=env)
    (flaky,) = run.cells(verdict="segfault")
    assert flaky["crash"]["in_device_buffer"] and flaky["failures"] == 1 < flaky["runs"]
    assert run.status == 2 and run.report["recommendation"] is None


def test_a_ucx_without_thread_support_is_reported(stack, tmp_path):
    env = misbehaving(tmp_path) | {"MISBEHAVE": "no-threads"}
    run = matrix(stack, NEW, tmp_path, *only("driver", operations=()), env=env)
    assert run.verdicts(by="operation", site=True)["send"] == "pass"
    assert run.status == 1 and list(run.findings) == ["no-thread-multiple"]


def test_a_control_that_cannot_fail_is_not_a_go(stack, tmp_path):
    env = misbehaving(tmp_path) | {"MISBEHAVE": "own-hook-mode"}
    options = ["--transport", "mpi", "--order", "after-traffic", "--allocator", "driver-dlsym"]
    run = matrix(stack, RECENT, tmp_path, *options, *SENDS, env=env)
    assert run.status == 1 and list(run.findings) == ["control-passed"]


def test_a_probe_that_dies_in_ucxs_tables_is_not_a_go(stack, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes, sys\n"
        "if 'ucxdiag.inventory.probes' in sys.orig_argv:\n"
        "    from ucxdiag.inventory.probes import ucx_settings\n"
        "    ucx_settings.read_tables = lambda _: ctypes.string_at(8)\n"
    )
    run = matrix(stack, RECENT, tmp_path, *only("driver"), env={"PYTHONPATH": tmp_path})
    assert run.verdicts(site=True) == {"driver": "pass"}
    assert run.status == 1 and "Segmentation fault" in str(run.findings["stack-incomplete"])


def test_a_crash_at_exit_is_not_blamed_on_a_cell_that_never_ran(stack, tmp_path):
    (tmp_path / "cupy.py").write_text(
        "import atexit, ctypes\natexit.register(ctypes.string_at, 8)\nraise ImportError('no')\n"
    )
    run = matrix(stack, RECENT, tmp_path, *only("cupy", "driver"), env={"PYTHONPATH": tmp_path})
    cupy, driver = run.cells(site=True)
    assert (driver["verdict"], driver["failures"], driver["isolated"]) == ("pass", 0, True)
    assert (cupy["verdict"], cupy["reason"]) == ("skipped", "cupy cannot be imported: no")
    assert "1 more could not run" in run.text
    assert run.status == 3 and "cupy" in run.findings["not-tested"]["summary"]


def test_a_known_failure_does_not_excuse_an_mpi_that_cannot_start(stack, tmp_path):
    plan = tmp_path / "plan.toml"
    plan.write_text(
        'preset = "quick"\nallocators = ["pitched", "driver"]\noperations = ["send"]\n'
        '[[known_failures]]\nallocator = "pitched"\nreason = "nobody uses it"\n'
    )
    env = misbehaving(tmp_path) | {"MISBEHAVE": "abort-at-start"}
    run = matrix(stack, RECENT, tmp_path, "--plan", plan, env=env)
    assert run.verdicts(transport="ucxx", site=True)["driver"] == "pass"
    assert run.status == 3 and not [key for key in run.report["known_failures"] if "mpi/" in key]
    assert run.report["recommendation"] is None


@pytest.mark.alone
def test_a_start_that_hangs_only_in_a_crowd_needs_no_fix(stack, tmp_path):
    env = misbehaving(tmp_path) | {"MISBEHAVE": "slow-start"}
    run = matrix(stack, RECENT, tmp_path, *only("driver"), "--timeout", "4", env=env)
    (cell,) = run.cells(site=True)
    assert (cell["verdict"], cell["failures"], cell["runs"]) == ("pass", 1, 3)
    assert run.status == 1 and not (run.report["recommendation"] or {}).get("set")


def test_a_longer_timeout_tries_hung_cells_again(stack, tmp_path):
    first = matrix(stack, RECENT, tmp_path, *only("driver"), "--timeout", "0.01")
    assert first.verdicts(site=True) == {"driver": "hang"}
    second = matrix(stack, RECENT, tmp_path, "--resume", first.path, "--timeout", "60")
    assert second.status == 0 and second.report["started"] == first.report["started"]
