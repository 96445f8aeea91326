"""`ucxdiag doctor` on real UCX builds."""

import json
import os
import re
import shutil
import time

import pytest
from matrix_support import NEW
from rig import debian
from rig.cache import cached, require
from rig.errors import MissingPrerequisite
from rig.names import UCX_BUILDS


def doctor(stack, name=NEW, cwd=None, **env):
    done = stack(name, "ucxdiag", "doctor", "--format", "json", env=env, cwd=cwd)
    result = json.loads(done.stdout)
    assert done.returncode == ["ok", "warning", "critical", "unknown"].index(result["status"])
    return result


def alarms(result):
    return [finding["id"] for finding in result["findings"] if finding["severity"] != "info"]


def settings(result):
    return {setting["name"]: setting for setting in result["stack"]["ucx"]["settings"]}


@pytest.fixture
def ucx_copy(stack, tmp_path):
    """A copy of UCX 1.22 to damage."""
    original, copy = stack.ucx_prefix(NEW), tmp_path / "ucx"
    for part in ("lib", "etc"):
        shutil.copytree(original / part, copy / part, symlinks=True)
    return copy


@pytest.mark.parametrize(
    "name", [*(f"ompi4-ucx{version}" for version in UCX_BUILDS), "ompi5-ucx1.22", "mpich-ucx1.22"]
)
def test_a_healthy_stack_is_ok_and_its_libraries_are_named(stack, name):
    result = doctor(stack, name, UCX_HOME="/opt/ucx", UCX_IB_GPU_DIRECT_RDMA="yes")
    ucx, mpi, cuda = (result["stack"][part] for part in ("ucx", "mpi", "cuda"))
    # conda-forge builds MPICH without CUDA.
    assert alarms(result) == (["mpi-not-cuda-aware"] if name.startswith("mpich") else [])
    assert {"self", "cuda_copy"} <= set(ucx["transports"])
    assert ucx["version"].startswith(name.partition("ucx")[2] + ".")
    assert ucx["path"].startswith(str(stack.ucx_prefix(name)))
    assert (ucx["origin"], ucx["cuda_transports"], ucx["cuda_hooks"]) == ("mpi", True, True)
    assert mpi["vendor"] == ("MPICH" if name.startswith("mpich") else "Open MPI")
    assert mpi["has_ucx"]
    assert mpi["mpiexec"].startswith(mpi["path"].partition("/lib/libmpi")[0] + "/bin/mpiexec")
    assert cuda["gpus"][0]["memory_free"] > 0
    assert "libcudart" in cuda["runtime_path"]


@pytest.mark.parametrize("version", UCX_BUILDS)
def test_every_setting_that_ucx_info_prints_is_known_and_accepted(stack, version):
    name = f"ompi4-ucx{version}"
    printed = dict(re.findall(r"^(UCX_\w+)=(.*)$", stack(name, "ucx_info", "-c").stdout, re.M))
    assert len(printed) > 100
    judged = settings(doctor(stack, name, **printed))
    assert [key for key in printed if judged[key]["state"] == "unknown"] == []
    # Some releases print a value that they cannot read back. ucx_info then complains too.
    complaints = stack(name, "ucx_info", "-c", env=printed)
    for key in (key for key in printed if judged[key]["state"] != "effective"):
        assert re.search(r"Invalid value for \w+", complaints.stdout + complaints.stderr), key


@pytest.mark.alone
def test_it_is_quick_and_its_first_line_suits_monitoring(stack):
    stack.prepare(NEW)
    seconds = []
    for _ in range(3):
        start = time.monotonic()
        done = stack(NEW, "ucxdiag", "doctor")
        seconds.append(time.monotonic() - start)
    # The limit is for an idle machine.
    assert min(seconds) < 3 * max(1, os.getloadavg()[0] / len(os.sched_getaffinity(0)))
    assert re.fullmatch(r"OK: [^|]+ \| gpus=\d+", done.stdout.splitlines()[0])
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("version", "variables", "status", "found", "words"),
    [
        ("1.22", {"UCX_MEMTYPE_CACHE": "false"}, "warning", "env-var-unused", "ignored.*CACHE=n`"),
        ("1.12", {"UCX_MEMTYPE_CACHE": "off"}, "warning", "env-var-unused", "ignored.*CACHE=n`"),
        ("1.9", {"UCX_MEMTYPE_CACHE": "false"}, "critical", "setting-fatal", "cannot start"),
        ("1.22", {"UCX_MEMTYPE_CAHCE": "n"}, "warning", "env-var-unused", "mean UCX_MEMTYPE_CACHE"),
        ("1.22", {"UCX_MEM_CUDA_RELOC": "n"}, "warning", "env-var-unused", "retired"),
        ("1.9", {"UCX_MEM_CUDA_HOOK_MODE": "reloc"}, "warning", "env-var-unused", "with UCX 1.11"),
        ("1.22", {"UCX_RNDV_SCHEME": "get_zcpy"}, "critical", "setting-fatal", "=get_zcopy`"),
        ("1.22", {"UCX_TLS": "sm,self"}, "critical", "cuda-copy-missing", "sm,self,cuda_copy"),
        ("1.22", {"UCX_MODULES": "^cuda"}, "critical", "ucx-no-cuda", "UCX_MODULES"),
        ("1.9", {"UCX_MEM_EVENTS": "no"}, "warning", "setting-risky", "risk and not a verdict"),
        ("1.22", {"UCX_MEM_CUDA_HOOK_MODE": "reloc"}, "warning", "setting-risky", "dlsym"),
        ("1.22", {"UCX_NET_DEVICES": "mlx5_99:1"}, "warning", "transport-unavailable", "no device"),
        ("1.22", {"CUDA_VISIBLE_DEVICES": ""}, "unknown", "stack-incomplete", "no GPU"),
        ("1.22", {"MPI4PY_LIBMPI": "/no/libmpi.so"}, "unknown", "stack-incomplete", "/no/libmpi"),
    ],
)
def test_a_bad_setting_is_named(stack, version, variables, status, found, words):
    result = doctor(stack, f"ompi4-ucx{version}", **variables)
    assert (result["status"], alarms(result)) == (status, [found])
    assert re.search(words, json.dumps(result["findings"][0]))


def test_settings_that_are_safe_on_this_release_raise_no_alarm(stack):
    inherited = {"UCX_MM_FIFO_SIZE": "128", "UCX_SYSV_FIFO_SIZE": "128", "UCX_MAX_NUM_EPS": "inf"}
    result = doctor(stack, UCX_MEM_EVENTS="no", UCX_MEM_CUDA_HOOK_MODE="reloc", **inherited)
    assert result["findings"] == []


def test_one_bad_value_spoils_the_later_memory_settings(stack):
    variables = {"UCX_MEM_ALLOC_ALIGN": "wide", "UCX_MEM_EVENTS": "no"}
    assert settings(doctor(stack, **variables))["UCX_MEM_EVENTS"]["state"] == "invalid"


@pytest.mark.parametrize("version", ["1.9", "1.12", "1.16", "1.22"])
def test_config_files_are_read_as_ucx_reads_them(stack, tmp_path, version):
    texts = {
        "home": "\ufeffUCX_MAX_EAGER_RAILS=2\nUCX_MAX_RNDV_RAILS=3\nUCX_TLS = self ; note\r\n",
        "custom": "UCX_MAX_RNDV_RAILS: 4\n[other]\nCPU model=None\nUCX_ADDRESS_DEBUG_INFO=y\n",
        "work": 'UCX_SHM_DEVICES="a"\nUCX_SELF_DEVICES=a # note\nUCX_ACC_DEVICES=a\n  b\n',
    }
    for folder, text in texts.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "ucx.conf").write_text(text)
    name, work = f"ompi4-ucx{version}", tmp_path / "work"
    with_home = ["env", f"HOME={tmp_path / 'home'}", f"UCX_CONFIG_DIR={tmp_path / 'custom'}"]

    def printed(*prefix, cwd):
        done = stack(name, *prefix, "ucx_info", "-c", cwd=cwd)
        return set(re.findall(r"^(UCX_\w+)=(.*)$", done.stdout, re.M))

    changed = dict(printed(*with_home, cwd=work) - printed(cwd=tmp_path))
    # UCX prints this one as a time that differs from run to run.
    changed.pop("UCX_DYNAMIC_TL_PROGRESS_FACTOR", None)
    done = stack(name, *with_home, "ucxdiag", "doctor", "--format", "json", cwd=work)
    ours = settings(json.loads(done.stdout))
    from_files = {
        key: setting for key, setting in ours.items() if str(tmp_path) in setting["source"]
    }
    assert {key: setting["value"] for key, setting in from_files.items()} == changed
    if version != "1.9":
        assert from_files["UCX_MAX_RNDV_RAILS"]["source"] == str(tmp_path / "custom/ucx.conf")
        noted = {key for key, setting in from_files.items() if setting["note"]}
        assert noted == {"UCX_SHM_DEVICES", "UCX_SELF_DEVICES", "UCX_ACC_DEVICES"}


def test_a_line_appended_to_the_shipped_file_is_not_taken_for_in_force(stack, ucx_copy):
    with (ucx_copy / "etc/ucx/ucx.conf").open("a") as file:
        file.write(
            "[Another CPU]\nCPU model=None\nUCX_MEMTYPE_CACHE=n\n[site]\nUCX_RNDV_THRESH=1k\n"
        )
    result = doctor(stack, UCXDIAG_RIG_UCX=ucx_copy, UCX_RNDV_THRESH="2k")
    assert "UCX_MEMTYPE_CACHE" not in settings(result)
    assert "for other hardware" in result["findings"][0]["summary"]
    threshold = settings(result)["UCX_RNDV_THRESH"]
    assert (threshold["value"], threshold["source"]) == ("2k", "environment")
    assert threshold["in_file"]


def test_missing_cuda_modules_are_critical_until_module_dir_leads_to_them(stack, ucx_copy):
    plugins = ucx_copy / "plugins"
    plugins.mkdir()
    for module in ucx_copy.glob("lib/ucx/libuc?_cuda*"):
        module.rename(plugins / module.name)
    result = doctor(stack, UCXDIAG_RIG_UCX=ucx_copy)
    assert alarms(result) == ["ucx-no-cuda"]
    assert f"no libuct_cuda in {ucx_copy}/lib/ucx" in result["stack"]["ucx"]["cuda_problem"]
    assert doctor(stack, UCXDIAG_RIG_UCX=ucx_copy, UCX_MODULE_DIR=plugins)["status"] == "ok"


def test_the_linker_s_reason_is_given_for_hooks_that_do_not_load(stack, ucx_copy):
    module = (ucx_copy / "lib/ucx/libucm_cuda.so.0").resolve()
    module.write_bytes(module.read_bytes().replace(b"libcudart.so.13", b"libcudart.so.99"))
    result = doctor(stack, UCXDIAG_RIG_UCX=ucx_copy)
    assert (result["status"], alarms(result)) == ("critical", ["mem-hooks-unavailable"])
    assert "libcudart.so.99: cannot open" in result["findings"][0]["evidence"][0]
    assert doctor(stack, UCXDIAG_RIG_UCX=ucx_copy, UCX_MEMTYPE_CACHE="n")["status"] == "ok"


def test_a_second_ucx_on_the_path_is_named(stack):
    other = stack.ucx_prefix("ompi4-ucx1.16")
    result = doctor(stack, LD_LIBRARY_PATH=other / "lib")
    assert (result["status"], alarms(result)) == ("warning", ["ucx-version-mix"])
    assert str(other) in result["findings"][0]["evidence"][1]


def test_a_wheel_s_ucx_is_used_last_and_never_silently(stack, tmp_path):
    prefix = stack.ucx_prefix("ompi4-ucx1.20")
    (tmp_path / "libucx").mkdir()
    (tmp_path / "libucx/__init__.py").touch()
    (tmp_path / "libucx/lib").symlink_to(prefix / "lib")
    assert doctor(stack, PYTHONPATH=tmp_path)["findings"] == []
    beside = doctor(stack, PYTHONPATH=tmp_path, RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY="false")
    assert (beside["status"], beside["stack"]["ucx"]["version"]) == ("ok", "1.22.0")
    assert "libucx wheel" in beside["findings"][0]["summary"]

    script = 'LD_LIBRARY_PATH="${LD_LIBRARY_PATH#*:}" exec ucxdiag doctor --format json'
    alone = json.loads(stack(NEW, "sh", "-c", script, env={"PYTHONPATH": tmp_path}).stdout)
    ucx, mpi = alone["stack"]["ucx"], alone["stack"]["mpi"]
    assert (ucx["origin"], ucx["version"]) == ("wheel", "1.20.1")
    assert (alone["status"], mpi["has_ucx"]) == ("unknown", False)
    assert "ucx-version-mix" in alarms(alone)


def test_the_runtime_is_the_first_on_the_path_that_works(stack, tmp_path):
    cuda = doctor(stack)["stack"]["cuda"]
    for folder in ("broken", "module"):
        (tmp_path / folder).mkdir()
    (tmp_path / "broken/libcudart.so.12").write_text("not a library")
    shutil.copy(cuda["runtime_path"], tmp_path / "module/libcudart.so.11.0")
    path = f"{tmp_path}/broken:{tmp_path}/module"
    script = f'LD_LIBRARY_PATH="{path}:$LD_LIBRARY_PATH" exec ucxdiag doctor --format json'
    found = json.loads(stack(NEW, "sh", "-c", script).stdout)["stack"]["cuda"]
    assert found["runtime_path"] == str(tmp_path / "module/libcudart.so.11.0")


def test_the_site_s_log_file_is_left_alone(stack, tmp_path):
    log = tmp_path / "ucx.log"
    log.write_text("a job's log\n")
    result = doctor(stack, UCX_LOG_FILE=log, UCX_LOG_LEVEL="debug")
    assert log.read_text() == "a job's log\n"
    assert settings(result)["UCX_LOG_FILE"]["value"] == str(log)


@pytest.mark.parametrize("name", [NEW, "mpich-ucx1.22"])
def test_several_ranks_print_one_report(stack, name):
    command = ("mpiexec", "-n", "3", "ucxdiag", "doctor", "--format", "json")
    done = stack(name, *command, env={"UCX_MEMTYPE_CACHE": "false"})
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "warning")


@pytest.mark.parametrize("name", [NEW, "mpich-ucx1.22"])
def test_several_hosts_give_one_report_that_names_the_odd_one(hosts, ucx_copy, name):
    for module in ucx_copy.glob("lib/ucx/libuct_cuda*"):
        module.unlink()
    cluster = hosts(3, name, ucx={"gpu002": ucx_copy})
    done = cluster.run(*cluster.mpiexec(), "ucxdiag", "doctor")
    assert done.returncode == 2
    assert re.match(r"CRITICAL: UCX 1.22.0 has no working CUDA support \(gpu002", done.stdout)
    assert re.search(rf"^{'OK' if name == NEW else 'WARNING'} +gpu\[001,003\]", done.stdout, re.M)
    assert " ".join(done.stdout.split()).count("No GPU buffer was sent") == 1


def test_a_host_that_never_reports_is_not_taken_for_healthy(hosts):
    cluster = hosts(2, NEW)
    script = "if [ $OMPI_COMM_WORLD_RANK = 0 ]; then exec ucxdiag doctor --timeout 2; fi"
    done = cluster.run(*cluster.mpiexec(), "env", "-u", "PMIX_RANK", "sh", "-c", script)
    assert done.returncode == 3
    assert done.stdout.startswith("UNKNOWN: 1 of the job's ranks did not report")


def debian_root():
    """The distribution's Open MPI and UCX, unpacked where no other program will find them."""

    root = cached("debian/openmpi-bin", lambda folder: debian.unpack(folder, "openmpi-bin"))
    if not any(root.glob("usr/lib/*/libucp.so.0")):
        raise MissingPrerequisite("the distribution's Open MPI or UCX is already installed")
    return root


def test_the_distribution_s_own_ucx_is_critical_for_lack_of_cuda(stack):
    root = debian_root()
    folders = ":".join(str(path) for path in root.glob("**/lib/*-linux-gnu"))
    # In place of the stack's UCX, which is first on the path.
    script = (
        f'LD_LIBRARY_PATH="{folders}:${{LD_LIBRARY_PATH#*:}}" exec ucxdiag doctor --format json'
    )
    variables = {"OPAL_DESTDIR": root, "MPI4PY_LIBMPI": "libmpi.so.40", "UCX_RC_TIMEOUT": "2ms"}
    result = json.loads(stack(NEW, "sh", "-c", script, env=variables).stdout)
    # PATH still has the stack's own mpicc and ucx_info, and this Open MPI lacks the BTL smcuda.
    assert alarms(result) == ["ucx-no-cuda", "start-up-fails", "stack-mismatch", "stack-mismatch"]
    assert result["stack"]["ucx"]["origin"] == "mpi"
    assert result["stack"]["mpi"]["mpiexec"] == str(root / "usr/bin/mpiexec.openmpi")
    assert settings(result)["UCX_RC_TIMEOUT"]["state"] == "effective"


def test_ranks_started_from_an_interactive_slurm_shell_print_one_report(stack):
    done = stack(
        "ompi4-ucx1.22", "mpiexec", "-n", "2", "ucxdiag", "doctor", env={"SLURM_PTY_PORT": "1"}
    )
    assert done.stdout.count("OK:") == 1


@pytest.mark.parametrize("name", [NEW, "ompi4-ucx1.20"])
@pytest.mark.parametrize("value", ["lo", "lo:1", "lo,none0", "l*", "^lo"])
def test_it_objects_to_the_network_devices_that_ucx_objects_to(hosts, name, value):
    cluster, env = hosts(1, name), {"UCX_NET_DEVICES": value}
    info = cluster.run("ucx_info", "-p", "-u", "t", env=env)
    result = json.loads(cluster.run("ucxdiag", "doctor", "--format", "json", env=env).stdout)
    assert bool(alarms(result)) == ("not available" in info.stdout + info.stderr)


def test_a_directory_that_the_user_may_not_enter_is_passed_over(stack, tmp_path):
    (tmp_path / "builder").mkdir(mode=0)
    as_user = []
    if os.getuid() == 0:
        setpriv = require("setpriv", "to give up root's rights")
        as_user = [setpriv, "--bounding-set=-all", "--inh-caps=-all"]
    env = {"UCX_MODULE_DIR": tmp_path / "builder/lib/ucx", "UCX_CONFIG_DIR": tmp_path / "builder/x"}
    done = stack(NEW, *as_user, "ucxdiag", "doctor", "--format", "json", env=env)
    result = json.loads(done.stdout)
    assert result["status"] == "ok" and settings(result)["UCX_MODULE_DIR"]["state"] == "effective"


def test_hosts_with_different_versions_are_not_ok_under_srun(slurm):
    cluster = slurm(3, NEW, ucx={"gpu002": "ompi4-ucx1.20"})
    done = cluster.run("srun", "-N3", "--mpi=pmi2", "ucxdiag", "doctor")
    assert done.returncode == 1 and re.match(r"WARNING: .* UCX 1.20.*gpu002", done.stdout)


@pytest.mark.parametrize(
    ("name", "value", "library"),
    [
        ("UCX_KEEPALIVE_INTERVAL", "0", "UCX"),
        ("UCX_TLS", "rc", "UCX"),
        ("UCX_TLS", "self,cuda", "UCX"),
        ("PMIX_MCA_psec", "munge", "MPI"),
        ("OPAL_PREFIX", "/nowhere", "MPI"),
    ],
)
def test_a_setting_that_stops_the_start_is_named_with_a_cure_that_starts(
    stack, name, value, library
):
    result = doctor(stack, **{name: value})
    assert (result["status"], alarms(result)) == ("critical", ["start-up-fails"])
    assert result["summary"] == f"{library} does not start with {name}={value}"
    assert f"`unset {name}`" in result["findings"][0]["next_step"]


def test_a_host_with_no_ssh_can_still_start_mpi(stack, tmp_path):
    script = f'ln -s "$(command -v ucxdiag)" {tmp_path}; PATH={tmp_path} exec ucxdiag doctor'
    assert stack(NEW, "sh", "-c", script).stdout.startswith("OK")


@pytest.mark.parametrize("name", [NEW, "ompi5-ucx1.22"])
def test_an_mpi_whose_cuda_support_is_off_is_a_warning(stack, name):
    result = doctor(stack, name, OMPI_MCA_opal_cuda_support="false")
    assert (result["status"], alarms(result)) == ("warning", ["mpi-not-cuda-aware"])


def test_a_bridge_is_no_device_for_ucx_though_sysfs_shows_it(hosts):
    cluster = hosts(1, NEW)
    cluster.host("gpu001").shell(
        "ip link add br0 type bridge; ip link add v0 type veth peer name v1; "
        "ip link set v0 master br0; ip addr add 10.9.9.1/24 dev br0; "
        "for link in v0 v1 br0; do ip link set $link up; done; "
        "until ip link show br0 | grep -q 'state UP'; do sleep 0.1; done"
    )
    done = cluster.run("ucxdiag", "doctor", "--format", "json", env={"UCX_NET_DEVICES": "br0"})
    (found,) = json.loads(done.stdout)["findings"]
    assert "br0: it exists, but UCX does not or cannot open it" in found["evidence"]
