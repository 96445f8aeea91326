"""NIXL and libucp alone, on stacks that have no MPI."""

import json
import pickle
import re
import shutil

import pytest
from matrix_support import RECENT, each, matrix, only
from rig.cache import CHECKOUT, build_once
from rig.stacks import nixl_wheel

QUICK = ["--preset", "quick"]
READ_THROUGH_IPC = {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"}


def without_launcher(stack, name, folder, *options, env=None):
    return matrix(stack, name, folder, *QUICK, *options, launcher=[], env=env)


def routes(run, **fields):
    return {
        (cell["allocator"], cell["operation"]): (cell["route"]["kind"], *cell["route"]["lanes"])
        for cell in run.cells(verdict="pass", **fields)
    }


def reproduce(stack, name, run, cell):
    script = f"ucxdiag repro {run.path} {cell} --force -o out >&2 && sh out/run.sh"
    done = stack(name, "sh", "-c", script, cwd=run.path.parent)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.quick
def test_nixls_route_is_read_from_ucxs_tables(stack, tmp_path):
    """UCX never flushes its tables, so buffered output would lose the first cell's route."""
    options = [*each("--allocator", "driver", "runtime"), "--operation", "put"]
    run = without_launcher(stack, "nixl", tmp_path, *options)
    fast = ("zero-copy", "cuda_ipc/cuda")
    assert routes(run, site=True) == {("driver", "put"): fast, ("runtime", "put"): fast}


@pytest.fixture(scope="module")
def nixl(stack, run_folder):
    """One run for all workers. It measures bandwidth, so the tests that use it run alone."""

    def run_into(folder):
        folder.mkdir()
        run = without_launcher(
            stack, "nixl", folder, *each("--allocator", "driver", "async-ptsz", "vmm")
        )
        (folder / "run.pickle").write_bytes(pickle.dumps(run))

    return pickle.loads((build_once(run_folder / "nixl", run_into) / "run.pickle").read_bytes())


@pytest.mark.alone
def test_nixls_slow_read_is_found_by_its_route(nixl):
    slow, fast = ("software", "tcp/lo"), ("zero-copy", "cuda_ipc/cuda")
    assert routes(nixl, site=True) == {
        ("driver", "get"): slow,
        ("driver", "put"): fast,
        ("driver", "bandwidth"): slow,
        ("driver", "kv-cache"): slow,
        ("vmm", "get"): slow,
        ("vmm", "put"): slow,
    }
    assert routes(nixl, settings=nixl.change)["driver", "get"] == fast
    assert (nixl.status, nixl.findings["slow-path"]["severity"]) == (2, "warning")
    assert "tested the UCX 1.23.0 inside its wheel" in nixl.text


@pytest.mark.alone
def test_the_cure_is_proved_by_bandwidth_and_says_what_stays_slow(nixl):
    assert nixl.change == {**READ_THROUGH_IPC, "UCX_MEMTYPE_CACHE": "n"}
    advice = nixl.report["recommendation"]
    assert advice["sped_up"] == [
        f"nixl/driver/after-traffic/{operation}/site"
        for operation in ("get", "bandwidth", "kv-cache")
    ]
    assert advice["edge_only"] == ["UCX_MEMTYPE_CACHE"] and advice["latency"]["in_python"]
    before, after = (
        cell["bandwidth"]["median"]
        for change in ({}, nixl.change)
        for cell in nixl.cells(allocator="driver", operation="get", settings=change)
    )
    assert after > 2 * before
    assert "Fast here with the fix: driver. So" in nixl.text
    assert "expandable segments" in nixl.findings["slow-path"]["next_step"]


@pytest.mark.alone
def test_a_refusal_that_ends_with_the_cache_is_a_missed_allocation(nixl):
    refused = nixl.cells(site=True, allocator="async-ptsz")
    outcomes = {(cell["verdict"], cell["finding"]) for cell in refused}
    assert outcomes == {("error", "memtype-misdetect")}


@pytest.mark.alone
def test_nixls_reproducers_show_the_route_and_the_refusal(stack, nixl):
    status, text = reproduce(stack, "nixl", nixl, "driver/get/site")
    assert (status, text.count("every byte arrived")) == (0, 2)
    assert re.search(r"software emulation.*tcp/lo", text) and "GB/s" in text
    status, text = reproduce(stack, "nixl", nixl, "async-ptsz/get/site")
    assert status and "VRAM memory is detected as host" in text


def test_the_same_refusal_from_a_ucx_without_cuda_is_told_apart(stack, tmp_path):
    no_cuda = shutil.ignore_patterns("libuc[mt]_cuda*", "nixl_ep*")
    shutil.copytree(nixl_wheel(), tmp_path / "wheel", ignore=no_cuda)
    options = ["--allocator", "driver", "--operation", "get"]
    run = without_launcher(
        stack, "nixl", tmp_path, *options, env={"PYTHONPATH": tmp_path / "wheel"}
    )
    (cell,) = run.cells(site=True)
    assert (run.status, cell["verdict"], cell["finding"]) == (2, "error", "ucx-no-cuda")
    assert "VRAM memory is detected as host" in cell["reason"]


@pytest.mark.parametrize(("env", "status"), [({}, 0), ({"UCX_TLS": "cuda_ipc,tcp"}, 2)])
def test_the_manuals_line_lets_a_slow_pod_serve_and_stops_a_broken_one(stack, env, status):
    (line,) = re.findall(
        "^env -u .*-eq 1.*", (CHECKOUT / "docs/containers.md").read_text(), re.MULTILINE
    )
    line = line.replace(" nixl ", " nixl --allocator async --operation put ")
    done = stack("nixl", "sh", "-c", f"{line}; echo serving", env={"WORLD_SIZE": 8, **env})
    assert (done.returncode, "serving" in done.stdout) == (status, not status)
    assert ("\nWARNING: go" in done.stdout) == (not status)


def test_doctor_warns_of_mpis_ucx_beside_nixls(stack):
    def doctor(name, **env):
        done = stack(name, "ucxdiag", "doctor", "--format", "json", env=env)
        return done.returncode, json.loads(done.stdout)

    status, by_itself = doctor("nixl")
    (renamed,) = by_itself["stack"]["hosts"][0]["python_ucx"]
    assert status == 0 and re.search(r"nixl_cu12\.libs/libucp-\w+\.so", renamed)
    status, both = doctor(RECENT, PYTHONPATH=nixl_wheel())
    (mixed,) = (finding for finding in both["findings"] if finding["id"] == "ucx-version-mix")
    assert status == 1 and mixed["evidence"][1] == f"nixl: {renamed}"
    assert mixed["evidence"][0].startswith(f"mpi4py: {stack.ucx_prefix(RECENT)}")


@pytest.mark.alone
def test_libucp_alone_finds_and_cures_the_founding_bug(stack, tmp_path):
    allocators = each("--allocator", "driver", "driver-dlsym")
    run = without_launcher(stack, "ucx1.9", tmp_path, *allocators, "--operation", "send")
    verdicts = run.verdicts(site=True, transport="ucp")
    assert (run.status, verdicts) == (2, {"driver": "pass", "driver-dlsym": "segfault"})
    assert run.change == {"UCX_MEMTYPE_CACHE": "n"} and "Not covered: MPI" in run.text
    assert 50 < run.report["recommendation"]["latency"]["site_ns"] < 50_000
    assert all("older than 1.16" in cell["route_reason"] for cell in run.cells(verdict="pass"))
    assert reproduce(stack, "ucx1.9", run, "driver-dlsym/site")[0] == 139
    assert reproduce(stack, "ucx1.9", run, "driver-dlsym/UCX_MEMTYPE_CACHE=n")[0] == 0


def test_a_failure_that_recurs_over_libucp_alone_is_not_mpis(stack, tmp_path):
    run = matrix(stack, RECENT, tmp_path, *only("pitched"))
    (cell,) = run.report["without_mpi"]
    assert (cell["id"], cell["verdict"]) == ("ucp/pitched/after-traffic/send/site", "segfault")
    assert "so MPI is not the cause" in run.findings["memtype-misdetect"]["summary"]
