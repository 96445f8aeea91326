"""Sites as they are: other MPIs, modules that set little, Slurm, exclusive GPUs, low limits."""

import json
from contextlib import closing

import pytest
from matrix_support import MPIEXEC, RECENT, matrix, no_search, on_hosts, only
from rig import conda, mpi, names
from rig.cache import cached, require
from rig.namespaces import Namespaces
from support import wait_for

PATH_ONLY = ["env", "-u", "MPI4PY_LIBMPI"]
MPICH = "mpich-ucx1.22"


def mpi_prefix(name):
    return mpi.prefix(names.recipe(name))


@pytest.mark.parametrize(
    ("name", "vendor"),
    [(RECENT, "Open MPI"), ("mvapich-ucx1.20", "MVAPICH"), ("debian-mpich", "MPICH")],
)
def test_an_mpi_is_found_by_path_alone_and_tested_between_hosts(hosts, name, vendor, tmp_path):
    cluster = hosts(2, name)
    options = [*only("driver", "pitched"), *no_search(tmp_path)]
    run = on_hosts(cluster, tmp_path, *options, launcher=[*cluster.mpiexec(), *PATH_ONLY])
    assert run.verdicts(by="finding")[None] == run.verdicts()["driver"] == "pass"
    assert run.verdicts(finding="memtype-misdetect").keys() == {"pitched"}
    assert run.report["stack"]["mpi"]["vendor"] == vendor and "stack-mismatch" not in run.findings
    assert {cell["path"] for cell in run.cells()} == {"UCX"}


@pytest.mark.parametrize("count", [1, 2])
def test_intel_mpi_is_tested_on_its_own_path(hosts, count, tmp_path):
    cluster = hosts(count, "intel")
    launcher = cluster.mpiexec(cluster.names[0], cluster.names[-1])
    run = on_hosts(cluster, tmp_path, *only("driver"), launcher=launcher)
    own = {cell["allocator"]: cell["verdict"] for cell in run.report["site_mpi"]["cells"]}
    assert own["host"] == "pass" and own["driver"] not in ("pass", "skipped")
    assert run.verdicts() == {"driver": "skipped"} and "mpi-without-ucx" in run.findings
    assert run.report["status"] == "critical"


def test_an_mpi_that_was_built_without_ucx_is_tested_on_its_own_path(stack, hosts, tmp_path):
    prefix = cached(
        "mpi/mpich3",
        lambda folder: conda.install(folder, "mpich=3.3.2=h846660c_5", dependencies=True),
    )
    module = ["sh", "-c", f'PATH={prefix}/bin:$PATH exec "$@"', "sh", *PATH_ONLY]
    # This MPICH does not start with loopback alone, so it runs on a test host.
    cluster = hosts(1, RECENT)
    launcher = [*cluster.host("gpu001").enter, *module, *MPIEXEC]
    run = matrix(stack, RECENT, tmp_path, *only("driver"), launcher=launcher)
    assert "built without UCX" in run.findings["mpi-without-ucx"]["summary"]
    assert run.status == 2 and run.report["site_mpi"]["works"] is False


def test_a_reproducer_gets_the_mpi_that_only_path_leads_to(stack, tmp_path):
    options = [*only("pitched"), *no_search(tmp_path)]
    run = matrix(stack, RECENT, tmp_path, *options, launcher=[*PATH_ONLY, *MPIEXEC])
    stack(RECENT, "ucxdiag", "repro", run.path, "pitched", "-o", tmp_path / "repro")
    done = stack(RECENT, *PATH_ONLY, "sh", tmp_path / "repro/run.sh")
    assert "Segmentation fault" in done.stderr


def test_another_mpi_than_the_launchers_is_no_go(stack, tmp_path):
    stack.prepare(MPICH)
    env = {"MPI4PY_LIBMPI": mpi_prefix(MPICH) / "lib/libmpi.so.12", "MPIR_CVAR_NOLOCAL": "1"}
    run = matrix(stack, "ompi4-ucx1.22", tmp_path, *only("driver"), env=env)
    assert run.status == 1 and run.verdict.startswith("WARNING: not fully tested")
    assert str(mpi_prefix("ompi4-ucx1.22")) in run.findings["stack-mismatch"]["summary"]


def test_the_launcher_is_compared_with_the_module(stack, tmp_path):
    stack.prepare(MPICH)
    launcher = mpi_prefix(MPICH) / "bin/mpiexec"
    done = stack(RECENT, *PATH_ONLY, launcher, "-n", "1", "ucxdiag", "doctor", "--format", "json")
    result = json.loads(done.stdout)
    assert result["stack"]["mpi"]["vendor"] == "Open MPI"
    assert result["status"] == "warning" and "but the launcher" in result["findings"][0]["summary"]


def test_a_ucx_module_that_mpi_does_not_load_is_named(stack, tmp_path):
    other = stack.ucx_prefix("ompi4-ucx1.18")
    launcher = ["sh", "-c", f'PATH={other}/bin:$PATH exec "$@"', "sh", *MPIEXEC]
    run = matrix(stack, RECENT, tmp_path, *only("driver"), launcher=launcher)
    assert run.status == 1 and str(other) in run.findings["stack-mismatch"]["summary"]


@pytest.mark.parametrize(
    ("name", "setting"),
    [(RECENT, "OMPI_MCA_plm_rsh_args"), ("ompi5-ucx1.22", "PRTE_MCA_plm_ssh_args")],
)
def test_the_sites_arguments_for_ssh_do_not_reach_the_cells(hosts, name, setting, tmp_path):
    kind, _, parameter = setting.partition("_MCA_")
    file = tmp_path / (".openmpi" if kind == "OMPI" else ".prte") / "mca-params.conf"
    file.parent.mkdir()
    file.write_text(f"{parameter} = -q -oBatchMode=yes\n")
    cluster = hosts(2, name)
    launcher = [*cluster.mpiexec(), "env", f"HOME={tmp_path}"]
    assert on_hosts(cluster, tmp_path, *only("driver"), launcher=launcher).status == 0


def exclusive(folder, cards):
    return {"EMULATED_CUDA_EXCLUSIVE": folder.name, "EMULATED_CUDA_CARDS": str(cards)}


def test_one_exclusive_gpu_gives_no_verdict_and_says_what_is_needed(stack, tmp_path):
    run = matrix(stack, RECENT, tmp_path, *only("driver"), env=exclusive(tmp_path, 1))
    assert run.status == 3 and "Give the job two GPUs" in run.text and not run.cells()


def test_two_exclusive_gpus_take_one_pair_at_a_time(stack, tmp_path):
    options = [*only("driver", "runtime", "async", operations=["send", "thread"]), "--jobs", "4"]
    run = matrix(stack, RECENT, tmp_path, *options, env=exclusive(tmp_path, 2))
    assert run.status == 0 and set(run.verdicts(by="id").values()) == {"pass"}
    assert run.findings["gpu-exclusive"]["severity"] == "info"


def test_an_exclusive_gpu_that_another_job_holds_fails_no_cell(stack, tmp_path):
    env = exclusive(tmp_path, 2)
    hold = "from ucxdiag.axes.cuda import Context; Context(1); print(flush=True); input()"
    # The emulated driver sees another job's hold on a GPU only within one network namespace.
    with closing(Namespaces()) as host:
        host.shell("ip link set lo up")
        holder = stack.popen(RECENT, *host.enter, "python", "-c", hold, env=env, stdin=-1)
        assert holder.stdout.readline()
        launcher = [*host.enter, *MPIEXEC]
        run = matrix(stack, RECENT, tmp_path, *only("driver"), launcher=launcher, env=env)
        holder.communicate("\n")
    assert run.status == 3 and "another process has it" in run.text


def test_mps_lets_ranks_share_an_exclusive_gpu_and_is_mentioned(stack, tmp_path):
    (tmp_path / "control").touch()
    env = exclusive(tmp_path, 1) | {"CUDA_MPS_PIPE_DIRECTORY": tmp_path}
    run = matrix(stack, RECENT, tmp_path, *only("driver"), env=env)
    assert run.status == 0 and list(run.findings) == ["mps-active"]


def test_a_low_limit_on_open_files_fails_no_cell(stack, tmp_path):
    options = [*only("driver", "vmm", operations=["send", "thread"]), "--preset", "default"]
    launcher = [require("prlimit", "to lower the limit"), "--nofile=66"]
    run = matrix(stack, RECENT, tmp_path, *options, "--jobs", "8", launcher=launcher)
    assert run.status == 0 and run.change == {}
    assert set(run.verdicts(by="id", site=True).values()) == {"pass"}


def starts(run):
    return [(start["plugin"], start["starts"]) for start in run.report["srun"]]


def under_srun(cluster, folder, plugin, *options, nodes=2, **more):
    launcher = ["srun", f"--mpi={plugin}", f"--nodes={nodes}", "--ntasks=2"]
    return on_hosts(cluster, folder, *(options or only("driver")), launcher=launcher, **more)


def test_mpis_default_path_runs_as_real_steps_and_the_fix_is_checked_there(slurm, tmp_path):
    run = under_srun(slurm(1, RECENT), tmp_path, "pmix", *only("driver", "pitched"), nodes=1)
    assert starts(run) == [("pmix", True)] and list(run.findings) == ["memtype-misdetect"]
    cells = [cell for cell in run.report["srun"][0]["cells"] if cell["allocator"] == "pitched"]
    assert {cell["site"]: cell["verdict"] for cell in cells} == {True: "segfault", False: "pass"}
    assert "start-up by srun" not in run.report["summary"]


def test_a_plug_in_that_does_not_suit_mpi_is_critical_though_mpiexec_works(slurm, tmp_path):
    cluster = slurm(2, RECENT)
    run = under_srun(cluster, tmp_path, "pmi2")
    wait_for(lambda: not cluster.run("squeue", "--noheader").stdout, 8)
    assert run.verdicts() == {"driver": "pass"}
    assert starts(run) == [("pmi2", False), ("pmix", True)]
    assert run.status == 2 and "--mpi=pmix" in run.findings["srun-start-failed"]["next_step"]


def test_steps_that_cannot_be_started_are_a_gap_and_no_fault(slurm, tmp_path):
    cluster = slurm(2, RECENT)
    (tmp_path / "srun").write_text("#!/bin/sh\necho 'srun: error: Step limit reached'; exit 1\n")
    (tmp_path / "srun").chmod(0o755)
    inside = ["sh", "-c", f'PATH={tmp_path}:$PATH exec "$@"', "sh"]
    launcher = [require("srun", "to start the job"), "--mpi=pmix", "--nodes=2", *inside]
    run = on_hosts(cluster, tmp_path, *only("driver"), launcher=launcher)
    assert run.status == 1 and run.verdict.startswith("WARNING: not fully tested")
    assert "Step limit reached" in run.findings["not-tested"]["evidence"][0]


def test_a_run_under_mpiexec_does_not_vouch_for_srun(slurm, tmp_path):
    run = on_hosts(slurm(2, RECENT), tmp_path, *only("driver"))
    assert run.status == 0 and "start-up by srun" in run.report["summary"].partition("Not cov")[2]
