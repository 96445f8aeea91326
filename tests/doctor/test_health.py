"""Judging made-up inventories, for hardware and faults that the test machine lacks."""

import json

import pytest

from ucxdiag.doctor import check_host, compare_hosts, make_checkup, merge_ranks
from ucxdiag.inventory.node import read_node
from ucxdiag.model.stack import (
    Cuda,
    Gpu,
    Host,
    Inventory,
    Mpi,
    Node,
    Problem,
    Setting,
    Ucx,
    get_problem,
    set_problem,
)
from ucxdiag.render.checkup import format_stack, render_checkups_as_json, render_checkups_as_text

KNOWN = ("TLS", "MEMTYPE_CACHE", "RNDV_THRESH", "NET_DEVICES", "RC_TIMEOUT", "RC_VERBS_TIMEOUT")
RDMA = {"rdma_devices": ["mlx5_0 (MT4123)"], "interfaces": ["lo"], "peermem": "nvidia_peermem"}


def checkup(*settings, name="gpu001", version="1.22.0", node=None, gpus=1, **ucx):
    ucx = {"cuda_transports": True, "cuda_hooks": True, "settings": list(settings), **ucx}
    host = Host(
        name=name,
        ucx=Ucx(version=version, **ucx),
        mpi=Mpi(vendor="Open MPI", version="5.0.8", has_ucx=True, mpiexec="/bin/mpiexec"),
        cuda=Cuda(gpus=[Gpu(name="H100")] * gpus),
        node=Node(**node or {}),
    )
    if not gpus:
        set_problem(host.cuda, Problem("no GPU", "Get one"))
    defaults = {f"UCX_{name}": "" for name in KNOWN}
    return make_checkup(host, check_host(Inventory(host=host, ucx_defaults=defaults)))


def setting(name, value="1", state="effective", **fields):
    return Setting(name=name, value=value, state=state, **{"source": "environment", **fields})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("UCX_TSL", "UCX_TLS"),
        ("UCX_MEM_TYPE_CACHE", "UCX_MEMTYPE_CACHE"),
        ("UCX_memtype_cache", "UCX_MEMTYPE_CACHE"),
        ("UCX_CACHE_MEMTYPE", "UCX_MEMTYPE_CACHE"),
        ("UCX_NET_DEVICE", "UCX_NET_DEVICES"),
        ("UCX_RC_TIMOUT", "UCX_RC_TIMEOUT"),
        ("export UCX_TLS", "UCX_TLS"),
        ("RNDV_THRESH", "UCX_RNDV_THRESH"),
    ],
)
def test_a_misspelt_name_is_a_warning_with_the_right_one(typed, meant):
    result = checkup(setting(typed, state="unknown"))
    assert result.status == "warning"
    assert f"Did you mean {meant}?" in result.findings[0].summary


@pytest.mark.parametrize(
    "name",
    ["UCX_HOME", "UCX_DIR", "UCX_VERSION", "UCX_DC_TIMEOUT", "UCX_RC_MLX5_TIMEOUT", "UCX_OURS"],
)
def test_names_of_other_things_and_of_absent_modules_drain_no_node(name):
    assert checkup(setting(name, state="unknown")).status == "ok"


def test_a_fix_is_worded_for_where_the_setting_is():
    bad = setting(
        "UCX_MEMTYPE_CACHE", '"no"', "invalid", expected="<yes|no|try>", source="/ucx.conf"
    )
    assert (
        checkup(bad).findings[0].next_step == "Write `UCX_MEMTYPE_CACHE=no` in /ucx.conf instead."
    )


def test_the_repair_of_a_quoted_list_drops_the_quotes():
    quoted = setting("UCX_TLS", '"sm,self"', source="/ucx.conf")
    assert "`UCX_TLS=sm,self,cuda_copy,cuda_ipc`" in checkup(quoted).findings[0].next_step


def test_a_bad_value_for_a_transport_that_may_never_start_is_only_a_warning():
    bad = setting("UCX_RC_TIMEOUT", "soon", "fatal", reader="RC_VERBS transport")
    assert checkup(bad).status == "warning"


@pytest.mark.parametrize(
    ("version", "value", "ids"),
    [
        ("1.22.0", "sm,cuda,cuda_icp", ["env-var-unused"]),
        ("1.22.0", "sm,cuda,a_new_transport", []),
        ("1.22.0", "^tcp", []),
        ("1.10.1", "^tcp", ["setting-fatal"]),
        ("1.10.1", "sm,all", []),
    ],
)
def test_transport_lists_are_read_as_that_release_reads_them(version, value, ids):
    findings = checkup(setting("UCX_TLS", value), version=version).findings
    assert [found.id for found in findings if found.severity != "info"] == ids


@pytest.mark.parametrize(
    ("node", "status"),
    [
        ({"memlock": 65536}, "ok"),
        (RDMA, "ok"),
        (RDMA | {"memlock": 65536}, "warning"),
        (RDMA | {"memlock": 65536, "memlock_waived": True}, "ok"),
        (RDMA | {"peermem": None}, "warning"),
        (RDMA | {"peermem": None, "dmabuf": True}, "ok"),
        ({"shm_total": 64 << 20, "shm_free": 64 << 20}, "ok"),
        ({"shm_total": 64 << 30, "shm_free": 1 << 20}, "warning"),
        ({"shm_writable": False}, "warning"),
    ],
)
def test_the_kernel_s_side_warns_only_where_it_matters(node, status):
    assert checkup(node=node).status == status


@pytest.mark.parametrize(("devices", "status"), [(["lo", "mlx5_0:1"], "ok"), (["lo"], "warning")])
def test_rdma_devices_that_ucx_cannot_open_are_a_warning(devices, status):
    node = RDMA | {"rdma_names": ["mlx5_0"], "rdma_ports": {"mlx5_0:1": "ACTIVE"}}
    assert checkup(node=node, net_devices=devices).status == status


def test_gdrdrv_matters_where_the_site_asks_for_it():
    asked = setting("UCX_TLS", "rc,cuda_copy,gdr_copy")
    nodes = [RDMA, RDMA | {"gdrdrv": True}, {}]
    assert [checkup(asked, node=node).status for node in nodes] == ["warning", "ok", "ok"]


def test_hooks_that_the_driver_defeats_are_a_warning():
    assert checkup(cuda_hooks_install=False).findings[0].id == "mem-hooks-unavailable"


def test_core_libraries_from_two_installations_are_critical():
    together = ["/a/libucp.so.0", "/a/libucs.so.0", "/b/ucx/libuct_cuda.so.0"]
    assert checkup(libraries=together).status == "ok"
    assert checkup(libraries=[*together, "/b/libucm.so.0"]).status == "critical"


def test_without_a_gpu_the_status_is_unknown_and_ucx_is_not_blamed():
    result = checkup(setting("UCX_TLS", "sm"), gpus=0, cuda_transports=False)
    assert result.status == "unknown"
    assert [found.id for found in result.findings] == ["stack-incomplete", "cuda-copy-missing"]


@pytest.mark.parametrize(("absent", "status"), [(True, "ok"), (False, "unknown")])
def test_a_dask_site_may_lack_mpi_but_not_have_a_broken_one(absent, status):
    host = checkup().host
    host.mpi, host.modules = Mpi(), ["ucxx"]
    set_problem(host.mpi, Problem("in any words", "Mend it", absent=absent))
    assert make_checkup(host, check_host(Inventory(host=host))).status == status


def test_a_problem_saved_as_text_alone_is_shown_whole():
    saved = Ucx(problem="no UCX. Load one")
    assert get_problem(saved) == Problem("no UCX. Load one")
    assert format_stack(Host(name="gpu001", ucx=saved))[0].endswith("no UCX. Load one")
    assert get_problem(Ucx(problem="no UCX")) == Problem("no UCX")


def test_only_the_folders_of_cuda_modules_are_listed_as_such():
    libraries = ["/ucx_cuda/lib/libucp.so.0", "/ucx_cuda/lib/ucx/libuct_cuda.so.0"]
    lines = [line.strip() for line in format_stack(checkup(libraries=libraries).host)]
    assert [line for line in lines if line.startswith("/ucx_cuda")] == ["/ucx_cuda/lib/ucx"]


def test_the_node_is_read_from_sysfs(tmp_path):
    files = {
        "sys/class/infiniband/mlx5_0/fw_ver": "20.31\n",
        "sys/class/infiniband/mlx5_0/hca_type": "MT4123\n",
        "sys/class/infiniband/mlx5_0/ports/1/state": "1: DOWN\n",
        "sys/class/net/eth7/operstate": "down\n",
        "sys/class/net/lo/operstate": "unknown\n",
        "sys/kernel/mm/memory_peers/nv_mem/version": "1.0\n",
        "sys/module/nv_peer_mem/refcnt": "",
        "dev/gdrdrv": "",
        "proc/sys/kernel/osrelease": "5.14.0-427.el9",
        "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Open Kernel Module",
        "proc/self/status": "CapEff:\t0000000000004000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    node = read_node(tmp_path)
    assert (node.rdma_devices, node.peermem) == (["mlx5_0 (MT4123, firmware 20.31)"], "nv_peer_mem")
    assert (node.rdma_names, node.rdma_ports) == (["mlx5_0"], {"mlx5_0:1": "DOWN"})
    assert node.idle_interfaces == {"eth7": "it is down"}
    assert node.peer_registered and not node.has_rdma
    assert (node.gdrdrv, node.dmabuf, node.memlock_waived) == (True, True, True)
    assert not node.shm_writable


def test_a_value_cannot_forge_a_line_or_performance_data():
    text = render_checkups_as_text([checkup(setting("UCX_TLS", "a|gpus=9\nOK: \x1b[2J"))])
    assert text.startswith("CRITICAL: ")
    assert text.splitlines()[0].count("|") == 1
    assert "\x1b" not in text
    assert "\nOK" not in text


def test_the_worst_rank_speaks_for_its_host_and_the_worst_host_for_all():
    ranks = [checkup(), checkup(name="gpu002"), checkup(name="gpu002", cuda_hooks=False)]
    result = json.loads(render_checkups_as_json(merge_ranks(ranks)))
    assert result["status"] == "critical"
    listed = [(found["name"], found["status"]) for found in result["host_results"]]
    assert listed == [("gpu002", "critical"), ("gpu001", "ok")]


TWO_ADAPTERS = RDMA | {
    "rdma_names": ["mlx5_0", "mlx5_1"],
    "rdma_ports": {"mlx5_0:1": "ACTIVE", "mlx5_1:1": "DOWN"},
    "interfaces": ["lo", "eth0"],
    "idle_interfaces": {"eth0": "it is down"},
    "peer_registered": True,
}


@pytest.mark.parametrize(
    ("value", "version", "fault"),
    [
        ("mlx5_0:1,lo", "1.20.0", None),
        ("lo:1", "1.22.0", "takes no port number"),
        ("mlx5_0:1,mlx5_9:1", "1.22.0", "mlx5_9:1: there is no such device"),
        ("mlx5_0:2", "1.22.0", "no such port"),
        ("mlx5_1:1", "1.22.0", "its port is DOWN"),
        ("mlx5_0:1,eth0", "1.22.0", "eth0: it is down"),
        ("mlx5_0", "1.20.0", "needs the port"),
        ("mlx5_0", "1.21.0", None),
        ("^mlx5_1:1", "1.20.0", "literally"),
        ("^mlx5_1:1", "1.21.0", None),
        ("mlx5_[0-0]:1", "1.21.0", "literally"),
        ("mlx5_[0-1]:1", "1.22.0", "mlx5_1:1: its port is DOWN"),
        ("mlx5_*", "1.22.0", "literally"),
        ("lo", "1.9.0", "does not use loopback"),
    ],
)
def test_each_listed_device_is_judged_as_this_release_would(value, version, fault):
    result = checkup(setting("UCX_NET_DEVICES", value), version=version, node=TWO_ADAPTERS)
    assert result.status == ("warning" if fault else "ok")
    assert not fault or fault in " ".join(result.findings[0].evidence)


def test_adapters_whose_ports_are_all_down_need_no_gpudirect_or_locked_memory():
    node = RDMA | {"rdma_ports": {"mlx5_0:1": "DOWN"}, "peermem": None, "memlock": 1 << 16}
    result = checkup(node=node)
    assert result.status == "ok" and "No RDMA port is active" in result.findings[0].summary


@pytest.mark.parametrize(
    ("version", "node", "works"),
    [
        ("1.17.0", {}, False),
        ("1.18.0", {}, True),
        ("1.17.0", {"peer_registered": True, "peermem": None}, True),
        ("1.17.0", {"dmabuf": True}, True),
        ("1.19.0", {"peermem": "efa_nv_peermem"}, False),
    ],
)
def test_gpudirect_is_looked_for_where_this_release_looks(version, node, works):
    found = [found.id for found in checkup(version=version, node=RDMA | node).findings]
    assert ("gpudirect-unavailable" not in found) == works


def test_a_host_with_another_ucx_is_a_warning_and_one_with_another_setting_is_not():
    def text(odd):
        hosts = [checkup().host, odd.host, checkup(name="gpu003").host]
        return render_checkups_as_text(merge_ranks(compare_hosts([(host, []) for host in hosts])))

    first_line = text(checkup(name="gpu002", version="1.20.0")).splitlines()[0]
    assert first_line.startswith("WARNING") and "UCX 1.20.0 (others: 1.22.0) (gpu002)" in first_line
    assert text(checkup(setting("UCX_RNDV_THRESH"), name="gpu002")).startswith("OK")
