"""What the matrix concludes about real UCX builds."""

import os
import shutil

import pytest
from matrix_support import EVERY_MPI, NEW, OLD, QUICK, RECENT, SENDS, each, matrix, no_search, only
from rig.cuda import has_gpu

CORE_ALLOCATORS = ["host", "runtime", "driver", "runtime-dlsym", "driver-dlsym", "async", "vmm"]
CORE_ALLOCATORS += ["cuda-python", "cupy"]
EDGE_ALLOCATORS = ["async-ptsz", "pitched", "pool-ptsz", "graph", "ipc-import"]
CACHE_OFF = {"UCX_MEMTYPE_CACHE": "n"}
RELOC = {"UCX_MEM_CUDA_HOOK_MODE": "reloc"}
LATE = {"order": "after-traffic"}


def test_the_founding_bug_is_found_and_cured(stack, tmp_path):
    allocators = each("--allocator", "host", "driver", "runtime", "driver-dlsym")
    run = matrix(stack, OLD, tmp_path, *allocators)
    site = run.verdicts(site=True, transport="mpi", operation="send", **LATE)
    assert (site["host"], site["driver"], site["runtime"]) == ("pass",) * 3
    (crashed,) = run.cells(id="mpi/driver-dlsym/after-traffic/send/site")
    assert (crashed["verdict"], crashed["detected"], crashed["actual"]) == (
        "segfault",
        "host",
        "cuda",
    )
    assert (
        crashed["size"] == 8 and crashed["isolated"] and crashed["finding"] == "memtype-misdetect"
    )
    crash = crashed["crash"]
    assert (crash["signal"], crash["rank"], crash["in_device_buffer"]) == ("SIGSEGV", 0, True)
    assert any("ucp_tag_send" in frame for frame in crash["frames"])
    assert crashed["libucp"] == run.report["stack"]["ucx"]["path"]

    assert run.status == 2 and run.report["status"] == "critical" and run.report["complete"]
    assert run.report["findings"][0]["id"] == "memtype-misdetect"
    assert run.change == CACHE_OFF
    assert set(run.verdicts(settings=CACHE_OFF, transport="mpi", operation="send").values()) <= {
        "pass",
        "skipped",
    }

    # On this UCX the old advice, UCX_MEM_EVENTS=no, is itself a bug.
    driver = run.cells(allocator="driver", transport="mpi", purpose="combination", **LATE)
    assert {tuple(cell["settings"].values()): cell["verdict"] for cell in driver} == {
        ("yes", "y"): "pass",
        ("yes", "n"): "pass",
        ("no", "y"): "segfault",
        ("no", "n"): "pass",
    }
    controls = run.cells(settings=RELOC, transport="mpi")
    assert {(cell["verdict"], cell["reason"]) for cell in controls} == {
        ("skipped", "UCX 1.9.0 has no setting UCX_MEM_CUDA_HOOK_MODE")
    }
    assert not [cell for cell in run.cells(transport="ucxx") if cell["verdict"] != "skipped"]

    lines = run.process.stdout.splitlines()
    assert run.verdict.startswith("CRITICAL: no-go") and run.text.count("CRITICAL: no-go") == 1
    assert max(map(len, lines)) <= 80 and "\x1b" not in run.process.stdout + run.process.stderr
    assert ("emulated" in run.verdict) == run.report["emulated"]
    exports = stack(OLD, "ucxdiag", "recommend", run.path, "--format", "sh").stdout
    assert "export UCX_MEMTYPE_CACHE=n" in exports.splitlines()


@pytest.mark.parametrize("name", EVERY_MPI)
def test_a_current_ucx_fails_only_at_the_edges(stack, name, tmp_path):
    # The default preset has this column as its control. Its other columns are run on one MPI.
    options = [*QUICK, "--vary", "UCX_MEM_CUDA_HOOK_MODE=reloc"]
    if name == NEW:
        options = ["--transport", "mpi", "--order", "after-traffic"]
    run = matrix(stack, name, tmp_path, *options)
    site = run.verdicts(site=True, operation="send")
    assert site.pop("variable") == ("skipped" if run.report["emulated"] else "segfault")
    # CuPy has no build for the emulated driver on every Python.
    assert site.pop("cupy") in ("pass", "skipped")
    assert site == {
        **{allocator: "pass" for allocator in CORE_ALLOCATORS if allocator != "cupy"},
        **dict.fromkeys(EDGE_ALLOCATORS, "segfault"),
    }
    control = run.verdicts(settings=RELOC)
    assert (control["driver"], control["driver-dlsym"]) == ("pass", "segfault")
    # This MPICH has no GPU support of its own, which a reduction needs.
    reduction, status = ("segfault", 2) if name.startswith("mpich") else ("pass", 1)
    assert set(run.verdicts(site=True, operation="allreduce").values()) == {reduction}
    assert run.status == status and run.findings["memtype-misdetect"]["severity"] == "warning"
    assert {cell["path"] for cell in run.cells(verdict="pass")} == {"UCX"}

    cured = matrix(stack, name, tmp_path, *QUICK, *SENDS, env=CACHE_OFF)
    assert cured.status == 0 and cured.change == {}
    assert cured.cells(allocator="pitched")[0]["detected"] == "cuda"


@pytest.mark.parametrize(("ucx", "mapped"), [("1.16", "segfault"), ("1.22", "pass")])
def test_the_other_pools_and_mappings(stack, ucx, mapped, tmp_path):
    options = [*only("pool", "vmm-pieces", "vmm-fd"), *no_search(tmp_path)]
    run = matrix(stack, f"ompi4-ucx{ucx}", tmp_path, *options)
    assert run.verdicts(site=True) == {"pool": "pass", "vmm-pieces": mapped, "vmm-fd": mapped}


def test_managed_memory_is_misdetected_without_a_crash(stack, tmp_path):
    if has_gpu():
        pytest.skip("managed memory can hang a real GPU")
    run = matrix(stack, OLD, tmp_path, *only("managed", "pinned"))
    assert run.verdicts(site=True) == {"managed": "misdetected", "pinned": "pass"}
    assert run.verdicts(by="detected", allocator="managed") == {
        "host": "misdetected",
        "cuda-managed": "pass",
    }
    assert run.change == CACHE_OFF


def test_the_order_can_hide_the_bug(stack, tmp_path):
    options = each("--order", "alloc-first", "init-first", "after-traffic")
    options += no_search(tmp_path)
    run = matrix(stack, RECENT, tmp_path, *only("driver-dlsym"), *options, env=RELOC)
    verdicts = run.verdicts(by="order", site=True)
    assert (verdicts["alloc-first"], verdicts["after-traffic"]) == ("pass", "segfault")


def ucx_without(stack, pattern, folder):
    prefix = shutil.copytree(stack.ucx_prefix(NEW), folder / "ucx", symlinks=True)
    for module in (prefix / "lib/ucx").glob(pattern):
        module.unlink()
    return {"UCXDIAG_RIG_UCX": prefix}


def test_no_cache_setting_is_offered_for_a_ucx_without_cuda(stack, tmp_path):
    env = ucx_without(stack, "*cuda*", tmp_path)
    run = matrix(stack, NEW, tmp_path, *only("host", "driver"), env=env)
    assert run.status == 2 and run.report["recommendation"] is None
    assert run.report["findings"][0]["id"] == "ucx-no-cuda"
    assert "UCX_MEMTYPE_CACHE=n" not in run.text


def test_a_ucx_without_hooks_is_cured_by_the_cache_setting(stack, tmp_path):
    env = ucx_without(stack, "libucm_cuda*", tmp_path)
    run = matrix(stack, NEW, tmp_path, *only("driver"), env=env)
    assert run.status == 2 and run.change == CACHE_OFF
    assert "libucm_cuda" in str(run.findings["memtype-misdetect"]["evidence"])


@pytest.mark.parametrize("transport", ["ucxx", "ucx-py"])
def test_python_layers_on_both_sides_of_the_bug(stack, transport, tmp_path):
    name = "ompi4-ucx1.20"
    site = RELOC | {"UCX_MEMTYPE_CACHE": "try"}
    if transport == "ucx-py":
        if "UCXDIAG_RIG_UCX_PY" not in os.environ:
            pytest.skip("ucx-py has no wheel; set UCXDIAG_RIG_UCX_PY to the folder of a build")
        site["PYTHONPATH"] = os.environ["UCXDIAG_RIG_UCX_PY"]
    options = [
        "--preset",
        "quick",
        "--transport",
        transport,
        *SENDS,
        "--vary",
        "UCX_MEMTYPE_CACHE=n",
    ]
    options += [*each("--allocator", "driver", "driver-dlsym"), *no_search(tmp_path)]
    run = matrix(stack, name, tmp_path, *options, env=site)
    assert run.verdicts(site=True) == {"driver": "pass", "driver-dlsym": "segfault"}
    assert run.verdicts(settings=CACHE_OFF) == {"driver": "pass", "driver-dlsym": "pass"}
    for cell in run.cells(site=True):
        assert cell["libucp"] == run.report["stack"]["ucx"]["path"]
        assert cell["environment"]["UCX_MEMTYPE_CACHE"] == "try"
        assert cell["environment"]["UCX_RNDV_THRESH"] == "8192"


def test_a_wheels_ucx_never_stands_in(stack, tmp_path):
    wheel = "RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY=false"
    options = ["--preset", "quick", "--transport", "ucxx", "--allocator", "driver", *SENDS]
    options += ["--vary", wheel]
    run = matrix(stack, NEW, tmp_path, *options)
    assert run.verdicts(by="purpose") == {"site": "pass", "bare": "pass", "vary": "skipped"}
    assert "instead of the site's UCX" in run.cells(purpose="vary")[0]["reason"]


@pytest.mark.parametrize(
    ("name", "bypass", "path"),
    [
        (NEW, ["OMPI_MCA_pml=ob1"], "ob1"),
        ("mpich-ucx1.22", ["MPIR_CVAR_NOLOCAL=0"], "MPICH's own"),
    ],
)
def test_a_path_around_ucx_is_never_a_pass(stack, name, bypass, path, tmp_path):
    run = matrix(stack, name, tmp_path, *only("host"), *each("--vary", *bypass))
    (cell,) = run.cells(purpose="vary")
    assert cell["verdict"] == "skipped" and path in cell["reason"]
    assert run.status == 3 and "no test with a GPU buffer" in run.text


def test_another_transport_cannot_stand_in_for_mpi(stack, tmp_path):
    (tmp_path / "openmpi-mca-params-override.conf").write_text("pml = ob1\n")
    options = ["--preset", "quick", "--allocator", "driver", *SENDS]
    run = matrix(stack, NEW, tmp_path, *options, env={"OPAL_SYSCONFDIR": tmp_path})
    assert run.verdicts(by="transport") == {"mpi": "skipped", "ucxx": "pass"}
    assert run.status == 3 and run.report["site_mpi"]["path"] == "Open MPI's ob1"


def test_a_working_path_around_ucx_is_reported(stack, tmp_path):
    run = matrix(stack, RECENT, tmp_path, *only("host", "driver"), env={"OMPI_MCA_pml": "ob1"})
    users = run.report["site_mpi"]
    assert (users["path"], users["uses_ucx"], users["works"]) == ("Open MPI's ob1", False, True)
    assert {cell["path"] for cell in run.cells()} == {"UCX"}
    assert run.status == 0 and "do not use UCX" in run.text


def test_a_broken_path_around_ucx_is_critical_and_cured(stack, tmp_path):
    site, options = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}, only("driver")
    site |= {"OMPI_MCA_opal_cuda_support": "false"}
    run = matrix(stack, RECENT, tmp_path, *options, env=site)
    assert run.status == 2 and run.report["site_mpi"]["works"] is False
    assert run.findings["mpi-not-cuda-aware"]["next_step"].startswith("Apply the fix")
    assert run.change == {"OMPI_MCA_pml": None}
    assert matrix(stack, RECENT, tmp_path, *options, env=site | run.change).status == 0


def test_a_path_that_only_a_test_aid_cures_gets_no_fix(stack, tmp_path):
    site = {"MPIR_CVAR_NOLOCAL": "0", "MPIR_CVAR_CH4_NETMOD": ""}
    run = matrix(stack, "mpich-ucx1.22", tmp_path, *only("driver"), env=site)
    assert run.status == 2 and run.report["site_mpi"]["works"] is False
    assert "mpi-not-cuda-aware" in run.findings and run.report["recommendation"] is None
    assert "NOLOCAL=1" not in run.text


def test_known_failures_do_not_fail_the_run(stack, tmp_path):
    plan = tmp_path / "site.toml"
    plan.write_text(
        'preset = "quick"\ntransports = ["mpi"]\nallocators = ["driver", "pitched", "vmm"]\n'
        'operations = ["send"]\n'
        '[[known_failures]]\nallocator = "pitched"\nreason = "nobody uses it"\n'
        '[[known_failures]]\nallocator = "vmm"\nreason = "fixed upstream"\n'
    )
    run = matrix(stack, RECENT, tmp_path, "--plan", plan, "--vary", "UCX_RNDV_THRESH=8192")
    assert run.status == 0 and list(run.findings) == ["unexpected-pass"]
    assert run.report["known_failures"] == {"mpi/pitched/after-traffic/send/site": "nobody uses it"}
    assert run.findings["unexpected-pass"]["cells"] == ["mpi/vmm/after-traffic/send/site"]
