"""Several hosts, under each launcher."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from matrix_support import (
    EVERY_MPI,
    NEW,
    OLD,
    RECENT,
    Run,
    each,
    matrix,
    on_hosts,
    only,
    processes_with,
)
from support import rows_labelled, wait_for

EXAMPLE = Path(__file__).parents[1] / "scripts/sweep.sbatch"
CACHE_OFF = {"UCX_MEMTYPE_CACHE": "n"}


def host_results(run):
    return {host["name"]: host for host in run.report["host_results"]}


@pytest.mark.parametrize("name", [OLD, *EVERY_MPI[1:]])
def test_two_hosts_give_the_verdicts_of_one(stack, hosts, name, tmp_path):
    cluster, options = hosts(2, name), only("host", "driver", "driver-dlsym", "pitched")
    two, one = on_hosts(cluster, tmp_path, *options), matrix(stack, name, tmp_path, *options)
    assert two.verdicts(by="id") == one.verdicts(by="id")
    assert (two.status, two.change) == (one.status, CACHE_OFF)
    assert [host["name"] for host in two.report["stack"]["hosts"]] == cluster.names
    wait_for(lambda: not cluster.processes(), 10)


def test_settings_that_open_mpi_does_not_forward_are_reported(hosts, tmp_path):
    run = on_hosts(hosts(2, NEW), tmp_path, *only("pitched"), env=CACHE_OFF)
    assert run.verdicts(site=True) == {"pitched": "pass"}
    evidence = run.findings["settings-not-forwarded"]["evidence"]
    assert evidence == ["gpu002 did not get UCX_MEMTYPE_CACHE"] and run.status == 1


def test_an_odd_rank_is_not_left_out(stack, tmp_path):
    run = matrix(stack, RECENT, tmp_path, *only("driver"), launcher=["mpiexec", "-n", "3"])
    assert run.status == 0
    tested = {rank for pair in run.report["pairs"] if pair["cells"] for rank in pair["ranks"]}
    assert tested == {0, 1, 2}


def test_the_host_with_another_ucx_is_named(hosts, tmp_path):
    cluster = hosts(8, "ompi4-ucx1.18", ucx={"gpu006": "ompi4-ucx1.16"})
    run = on_hosts(cluster, tmp_path, *only("driver", "vmm"))
    results = host_results(run)
    odd = results.pop("gpu006")
    assert odd["status"] == "critical" and "UCX 1.16.0 (others: 1.18.1)" in odd["differences"]
    assert odd["failures"] == {"mpi/vmm/after-traffic/send/site": "segfault"}
    assert [host["status"] for host in results.values()] == ["ok"] * 7
    checks = [pair["hosts"][0] for pair in run.report["pairs"] if pair["cross_check"]]
    assert sorted(checks) == ["gpu005", "gpu006"]
    assert run.status == 2 and "gpu[001-005,007-008]" in run.text and run.change == CACHE_OFF


def on_second_host(assignments):
    return ["sh", "-c", f'[ "$(uname -n)" = gpu001 ] || export {assignments}; exec "$@"', "sh"]


def test_what_fails_only_within_hosts_or_cannot_run_on_one_is_named(hosts, tmp_path):
    cluster = hosts(2, "mpich-ucx1.22")
    (tmp_path / "cupy.py").write_text("raise ImportError('not on this node')")
    launcher = cluster.mpiexec(*sorted(cluster.names * 2))
    launcher += on_second_host(f"PYTHONPATH={tmp_path}")
    run = on_hosts(
        cluster,
        tmp_path,
        *only("driver", "cupy"),
        launcher=launcher,
        env={"MPIR_CVAR_NOLOCAL": "0"},
    )
    users = run.report["site_mpi"]
    assert run.status == 2 and (users["works"], users["where"]) == (False, " within gpu001")
    if run.verdicts(site=True)["cupy"] == "pass":
        assert "gpu002" in run.findings["not-tested"]["summary"]


@pytest.mark.parametrize(
    ("name", "plugin"), [(NEW, "pmix"), ("mpich-ucx1.22", "pmi2"), (NEW, "none")]
)
def test_srun_sweeps_within_and_across_nodes(slurm, name, plugin, tmp_path):
    srun = ["srun", f"--mpi={plugin}", "-N", "2", "--ntasks-per-node=2"]
    run = on_hosts(slurm(2, name), tmp_path, *only("driver"), launcher=srun)
    assert run.status == 0, run.process
    pairs = {tuple(pair["ranks"]) for pair in run.report["pairs"]}
    assert pairs == {(0, 1), (2, 3), (0, 2), (1, 3)}
    assert rows_labelled("Hosts", run.process.stdout) == "gpu[001-002]: ok"


def test_the_sbatch_example_runs(slurm, tmp_path):
    cluster = slurm(2, RECENT)
    shutil.copy(EXAMPLE, tmp_path)
    submit = ["sbatch", "--wait", "-N", "2", EXAMPLE.name, *each("--allocator", "driver")]
    done = cluster.run(*submit, "--transport", "mpi", "--operation", "send", cwd=tmp_path)
    (output,), (report,) = tmp_path.glob("*.out"), tmp_path.glob("*.json")
    assert done.returncode == 0, output.read_text()
    assert "gpu[001-002]: ok" in output.read_text()
    assert json.loads(report.read_text())["complete"]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "stalls"])
def test_a_lost_host_is_reported_and_the_rest_finish(slurm, signal_number, tmp_path):
    cluster, path = slurm(4, "mpich-ucx1.22"), tmp_path / "report.json"
    srun = ["srun", "--mpi=pmi2", "-N", "4", "--kill-on-bad-exit=0"]
    mark = f"SWEEP={tmp_path}"
    process = cluster.popen(
        *srun, "env", mark, "ucxdiag", "matrix", *only("driver"), "--json", path
    )

    def on_last_host(word):
        inside = set(cluster.host("gpu004").processes())
        return [pid for pid, line in processes_with(mark).items() if pid in inside and word in line]

    wait_for(lambda: on_last_host("ucxdiag.worker"))
    (supervisor,) = on_last_host("ucxdiag matrix")
    os.kill(supervisor, signal_number)
    wait_for(lambda: json.loads(path.read_text())["host_results"], 90)
    if signal_number == signal.SIGSTOP:
        os.kill(supervisor, signal.SIGCONT)
    process.communicate(timeout=30)
    run = Run(process, path)
    states = {name: (host["state"], host["status"]) for name, host in host_results(run).items()}
    assert states == {
        **dict.fromkeys(cluster.names[:3], ("tested", "ok")),
        "gpu004": ("lost", "unknown"),
    }
    assert "gpu004" in run.findings["host-lost"]["summary"]
    assert process.returncode and not run.report["complete"]
