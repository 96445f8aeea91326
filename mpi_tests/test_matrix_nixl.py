"""NIXL as inference servers have it: older releases, KV caches, restarts and their variables."""

import json

import pytest
from matrix_support import CLEAN_EXIT, PROGRAMS, RECENT, each, matrix, no_search

DRIVER = ["--preset", "quick", "--allocator", "driver"]
RESTART = [*DRIVER, "--operation", "restart"]
FAST_READS = {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"}
NO_IPC_CACHE = {"UCX_CUDA_IPC_CACHE": "n"}


def run_on(stack, name, folder, options, env=None):
    return matrix(stack, name, folder, *options, *no_search(folder), launcher=[], env=env)


def faulty(fault):
    return {"PYTHONPATH": PROGRAMS / "faulty_nixl", "FAULT_IN_NIXL": fault}


def install(folder, package, version, source=""):
    (folder / package).mkdir()
    (folder / package / "__init__.py").write_text(f"raise SystemExit('imported')\n{source}")
    metadata = folder / f"{package}-{version}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    return {"PYTHONPATH": folder}


def reproduce(stack, name, run, cell, env=None):
    script = f"ucxdiag repro {run.path} {cell} --force -o out >&2 && sh out/run.sh"
    return stack(name, "sh", "-c", script, cwd=run.path.parent, env=env)


@pytest.mark.parametrize("name", ["nixl0.7", "nixl0.9"])
def test_an_older_nixl_works_between_two_gpus_with_the_servers_variables(stack, tmp_path, name):
    source = "import os\nos.environ['UCX_RCACHE_MAX_UNRELEASED'] = '1024'"
    env = {"EMULATED_CUDA_CARDS": 2, **install(tmp_path, "vllm", "0.19.1", source)}
    run = matrix(stack, name, tmp_path, *DRIVER, "--operation", "put", launcher=[], env=env)
    (cell,) = run.cells(site=True)
    assert (cell["verdict"], len(set(cell["gpus"]))) == ("pass", 2), cell["log"]
    assert cell["route"]["lanes"] == ["cuda_ipc/cuda"]
    assert set(run.findings) == ({"libnl-exit-crash"} if cell["crashed_in_libnl"] else set())
    assert cell["environment"]["UCX_RCACHE_MAX_UNRELEASED"] == "1024"
    assert "NIXL ran with UCX_RCACHE_MAX_UNRELEASED=1024, as vLLM 0.19.1 sets it." in run.text
    done = reproduce(stack, name, run, "put/site", {"EMULATED_CUDA_CARDS": 2, **CLEAN_EXIT})
    assert (done.returncode, done.stdout.count("every byte arrived")) == (0, 2)
    assert "UCX_RCACHE_MAX_UNRELEASED=1024" in (tmp_path / "out/run.sh").read_text()


def test_a_nixl_that_is_too_old_is_named_and_is_not_ok(stack, tmp_path):
    env, why = install(tmp_path, "nixl", "0.6.1"), "NIXL 0.6.1 is too old for ucxdiag"
    alone = matrix(stack, "nixl", tmp_path, *DRIVER, launcher=[], env=env)
    assert alone.status == 3 and why in alone.text
    options = [*DRIVER, *each("--operation", "send", "put")]
    beside_mpi = matrix(stack, RECENT, tmp_path, *options, env=env)
    assert beside_mpi.status == 1 and why in " ".join(beside_mpi.findings["not-tested"]["evidence"])
    doctor = stack("nixl", "ucxdiag", "doctor", "--format", "json", env=env)
    assert doctor.returncode and why in json.loads(doctor.stdout)["findings"][0]["summary"]


def test_the_guard_shows_an_older_nixl_a_buffer_that_its_ucx_misses(stack):
    program = ["python", PROGRAMS / "register_with_nixl.py"]
    unguarded = stack("nixl0.9", *program, env=CLEAN_EXIT)
    guarded = stack("nixl0.9", "ucxdiag", "guard", "--", *program, env=CLEAN_EXIT)
    assert "detected as host" in unguarded.stderr
    assert guarded.returncode == 0 and "detected as host" not in guarded.stderr


@pytest.mark.alone
def test_a_kv_cache_is_timed_and_its_speed_is_shown(stack, tmp_path):
    options = [*DRIVER, "--operation", "kv-cache"]
    run = run_on(stack, "nixl", tmp_path, options, FAST_READS)
    (cell,) = run.cells(site=True)
    assert (run.status, cell["route"]["lanes"]) == (0, ["cuda_ipc/cuda"])
    assert cell["bandwidth"]["size"] == 4096 * 16384 and cell["bandwidth"]["median"] > 0
    assert "nixl kv-cache: " in run.text and "GB/s, directly by CUDA IPC" in run.text


def test_a_block_that_is_lost_once_is_found(stack, tmp_path):
    options = [*DRIVER, "--operation", "kv-cache"]
    env = faulty("lost-block") | FAST_READS
    (cell,) = run_on(stack, "nixl", tmp_path, options, env).cells(site=True)
    assert (cell["verdict"], cell["finding"]) == ("corrupt", "kv-transfer-failed")
    assert "16384 of 67108864 bytes are wrong" in cell["reason"]


def test_a_killed_peers_memory_is_held_until_the_ipc_cache_is_off(stack, tmp_path):
    run = run_on(stack, "nixl", tmp_path, [*RESTART, "--vary", "UCX_CUDA_IPC_CACHE=n"])
    (held,) = run.cells(site=True)
    assert held["finding"] == "peer-memory-held"
    assert "for 2 of 2 peers, 850 MiB of GPU memory stayed in use" in held["reason"]
    assert run.verdicts(settings=NO_IPC_CACHE) == {"driver": "pass"}
    done = reproduce(stack, "nixl", run, "restart/UCX_CUDA_IPC_CACHE=n")
    assert (done.returncode, done.stdout.count("every byte arrived")) == (0, 2)


def test_memory_that_only_the_first_peer_leaves_behind_counts(stack, tmp_path):
    """UCX 1.20 maps the first buffer that it sees, to learn whether it can, and never unmaps it."""
    (cell,) = run_on(stack, "nixl0.9", tmp_path, RESTART, NO_IPC_CACHE).cells(site=True)
    assert cell["finding"] == "peer-memory-held" and "for 1 of 2 peers" in cell["reason"]


def test_a_crash_on_meeting_the_new_peer_is_the_restarts_fault(stack, tmp_path):
    env = faulty("second-peer") | NO_IPC_CACHE
    (cell,) = run_on(stack, "nixl", tmp_path, RESTART, env).cells(site=True)
    assert (cell["verdict"], cell["finding"]) == ("segfault", "peer-restart-failed")


@pytest.mark.parametrize(
    ("fault", "why"), [("busy-gpu", "was 300 MiB off"), ("full-gpu", "too little free memory")]
)
def test_a_gpu_that_others_use_gives_no_verdict(stack, tmp_path, fault, why):
    run = run_on(stack, "nixl", tmp_path, RESTART, faulty(fault) | NO_IPC_CACHE)
    assert (run.status, run.verdicts(site=True)) == (3, {"driver": "skipped"})
    assert why in run.text
