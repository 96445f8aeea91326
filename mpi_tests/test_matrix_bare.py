"""One harmful setting on a healthy site: `matrix`, `try` and `doctor` name it and cure it."""

import json

import pytest
from matrix_support import MPIEXEC, NEW, RECENT, SEND, SENDS, matrix, only

PLAIN_UCX = "ompi4-ucx1.18"


@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        ({"UCX_RNDV_SCHEME": "get_zcopy"}, {"UCX_RNDV_SCHEME": None}),
        ({"UCX_TLS": "sm,self,cuda_copy"}, {"UCX_TLS": "sm,self,cuda_copy,cuda_ipc"}),
    ],
)
def test_a_setting_that_stages_gpu_messages_is_a_warning_with_a_cure(stack, tmp_path, setting, fix):
    run = matrix(stack, NEW, tmp_path, *only("driver"), env=setting)
    assert (run.status, run.change) == (1, fix)
    routes = {cell["column"]: cell["route"]["kind"] for cell in run.cells()}
    assert (routes["site"], routes["bare"]) == ("staged", "zero-copy")


def test_a_line_in_a_ucx_conf_is_overridden(stack, tmp_path):
    (tmp_path / "ucx.conf").write_text("UCX_RNDV_THRESH=inf\n")
    run = matrix(stack, NEW, tmp_path, *only("driver"))
    assert (run.status, run.change) == (1, {"UCX_RNDV_THRESH": "auto"})


def test_quick_times_plain_memory_and_a_harmless_setting_raises_nothing(stack, tmp_path):
    env = {"UCX_RNDV_THRESH": "8192"}
    run = matrix(stack, NEW, tmp_path, *only("driver", operations=()), env=env)
    assert (run.status, run.change) == (0, {})
    assert "GB/s, directly by CUDA IPC." in run.text


@pytest.mark.parametrize(
    ("name", "value"), [("UCX_KEEPALIVE_INTERVAL", "0"), ("PMIX_MCA_psec", "munge")]
)
def test_a_site_on_which_nothing_starts_is_critical_and_gets_its_cure(stack, tmp_path, name, value):
    run = matrix(stack, RECENT, tmp_path, *only("driver"), launcher=[], env={name: value})
    assert (run.status, run.change) == (2, {name: None})
    assert f"With {name}={value}, MPI programs cannot start" in run.text


def test_a_setting_of_mpi_s_own_is_blamed(stack, tmp_path):
    options = only("driver", operations=["allreduce"])
    run = matrix(stack, RECENT, tmp_path, *options, env={"OMPI_MCA_coll": "^cuda"})
    assert (run.status, run.change) == (2, {"OMPI_MCA_coll": None})


def test_a_cure_that_brings_wrong_data_gives_way_to_a_newer_release(stack, tmp_path):
    options = only("vmm", operations=["send", "thread"])
    run = matrix(stack, "ompi4-ucx1.16", tmp_path, *options)
    assert (run.status, run.report["recommendation"]) == (2, None)
    assert "Next: Upgrade to UCX 1.19 or later" in run.text


@pytest.mark.parametrize(
    ("name", "finding"), [(PLAIN_UCX, None), (RECENT, "primary-context-needed"), (NEW, None)]
)
def test_a_context_from_cuctxcreate(stack, tmp_path, name, finding):
    run = matrix(stack, name, tmp_path, *only("driver", operations=["own-context"]))
    assert (run.status, run.cells(site=True)[0]["finding"]) == (2 if finding else 0, finding)


@pytest.mark.parametrize(
    ("name", "finding"), [(RECENT, "primary-context-needed"), (NEW, "slow-path")]
)
def test_watch_reports_what_such_a_context_costs(stack, watch, tmp_path, name, finding):
    run = matrix(stack, name, tmp_path, *only("driver", operations=["own-context"]))
    stack(name, "ucxdiag", "repro", run.path, "mpi/own-context/site", "-o", "repro", cwd=tmp_path)
    result = watch(name, *MPIEXEC, "python", "repro/repro.py")
    assert result["ids"] == [finding]
    assert "cuDevicePrimaryCtxRetain" in result["findings"][0]["next_step"]


def test_the_table_of_calls_has_those_that_work_and_those_that_crash(stack, tmp_path):
    calls = ["gather", "scan", "pack", "file-write", "reduce-local", "renew"]
    run = matrix(stack, RECENT, tmp_path, *only("driver", operations=calls))
    verdicts = run.verdicts(by="operation", site=True)
    assert verdicts == dict.fromkeys(calls, "pass") | {"reduce-local": "segfault"}
    assert run.status == 2 and "MPI_Reduce_local segfault MPI_Scan pass" in run.text


@pytest.mark.parametrize(
    ("options", "env", "name"),
    [
        ([], {"UCX_KEEPALIVE_INTERVAL": "0"}, "UCX_KEEPALIVE_INTERVAL"),
        ([], {"PMIX_MCA_psec": "munge"}, "PMIX_MCA_psec"),
        (["--mca", "coll", "typo"], {}, "OMPI_MCA_coll"),
    ],
)
def test_try_drops_the_setting_that_is_the_whole_fault(stack, tmp_path, options, env, name):
    command = [*MPIEXEC, *options, "python", SEND, "driver-dlsym"]
    done = stack(
        RECENT, "ucxdiag", "try", "--format", "json", "--", *command, env=env, cwd=tmp_path
    )
    fix = json.loads(done.stdout)["recommendation"]
    assert (fix["set"], fix["unset"]) == ({}, [name])


def test_ranks_in_separate_pid_namespaces_are_told_why_they_are_slow(stack, tmp_path):
    launcher = [*MPIEXEC, "unshare", "--pid", "--fork", "--mount-proc"]
    options = ["--preset", "quick", "--transport", "ucp", "--allocator", "driver", *SENDS]
    run = matrix(stack, NEW, tmp_path, *options, launcher=launcher)
    assert (run.status, run.cells(site=True)[0]["route"]["kind"]) == (1, "staged")
    assert "probably because the ranks are in separate PID namespaces" in run.text
