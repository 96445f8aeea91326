"""The settings that a site already has."""

from matrix_support import NEW, OLD, RECENT, SENDS, each, matrix, only

#: The quick preset leaves a passing site's settings alone.
THOROUGH = ["--transport", "mpi", "--order", "after-traffic"]


def standings(run):
    return {setting["name"]: setting["standing"] for setting in run.report["workarounds"]}


def test_a_transport_list_gains_the_cuda_transports(stack, tmp_path):
    run = matrix(stack, RECENT, tmp_path, *only("host", "driver"), env={"UCX_TLS": "sm,self"})
    assert run.status == 2 and run.report["findings"][0]["id"] == "cuda-copy-missing"
    assert run.change == {"UCX_TLS": "sm,self,cuda_copy,cuda_ipc"}
    assert standings(run) == {"UCX_TLS": "harmful"}
    assert "UCX_MEMTYPE_CACHE" not in run.text


def test_the_cache_setting_is_added_only_for_what_the_repair_leaves(stack, tmp_path):
    run = matrix(stack, RECENT, tmp_path, *only("driver", "pitched"), env={"UCX_TLS": "sm,self"})
    assert run.change == {"UCX_TLS": "sm,self,cuda_copy,cuda_ipc", "UCX_MEMTYPE_CACHE": "n"}
    reasons = run.report["recommendation"]["reasons"]
    assert "driver" in reasons["UCX_TLS"] and "pitched" not in reasons["UCX_TLS"]
    assert reasons["UCX_MEMTYPE_CACHE"].endswith("cures pitched.")
    assert "UCX_MEMTYPE_CACHE" not in str(run.findings["cuda-copy-missing"])


def test_a_fault_does_not_make_a_needed_setting_look_obsolete(stack, tmp_path):
    site = {"UCX_TLS": "sm,self", "UCX_MEMTYPE_CACHE": "n"}
    run = matrix(stack, RECENT, tmp_path, *only("pitched"), env=site)
    assert standings(run) == {"UCX_TLS": "harmful", "UCX_MEMTYPE_CACHE": "needed"}


def test_a_harmful_setting_is_unset(stack, tmp_path):
    site = {"UCX_MEM_EVENTS": "no"}
    run = matrix(stack, OLD, tmp_path, *only("driver", "driver-dlsym"), env=site)
    assert standings(run) == {"UCX_MEM_EVENTS": "harmful"} and "harmful" in run.text
    assert run.change == {"UCX_MEM_EVENTS": None, "UCX_MEMTYPE_CACHE": "n"}


def test_an_ignored_value_is_called_ignored(stack, tmp_path):
    run = matrix(stack, OLD, tmp_path, *only("driver"), env={"UCX_MEM_EVENTS": "false"})
    assert standings(run) == {"UCX_MEM_EVENTS": "ignored"} and run.status == 1
    run = matrix(stack, RECENT, tmp_path, *only("pitched"), env={"UCX_MEMTYPE_CACHE": "false"})
    assert standings(run) == {"UCX_MEMTYPE_CACHE": "ignored"}
    assert run.change == {"UCX_MEMTYPE_CACHE": "n"}


def test_of_two_settings_that_cover_for_each_other_one_is_needed(stack, tmp_path):
    (tmp_path / "ucx.conf").write_text("UCX_MEMTYPE_CACHE=n\nUCX_RNDV_THRESH=8192\n")
    site = {"UCX_MEM_EVENTS": "no", "UCX_TLS": "sm,self,cuda", "UCX_IB_GPU_DIRECT_RDMA": "no"}
    run = matrix(stack, NEW, tmp_path, *THOROUGH, env=site)
    assert standings(run) == {
        "UCX_MEMTYPE_CACHE": "needed",
        "UCX_MEM_EVENTS": "obsolete",
        "UCX_RNDV_THRESH": "untested",
        "UCX_TLS": "untested",
        "UCX_IB_GPU_DIRECT_RDMA": "untested",
    }
    assert run.status == 0 and run.change == {}
    assert "no such setting" not in run.text


def test_a_variable_that_hides_a_ucx_conf_is_judged_by_that_file(stack, tmp_path):
    (tmp_path / "ucx.conf").write_text("UCX_MEM_CUDA_HOOK_MODE=reloc\n")
    options = [*THOROUGH, *each("--allocator", "driver-dlsym"), *SENDS]
    run = matrix(stack, RECENT, tmp_path, *options, env={"UCX_MEM_CUDA_HOOK_MODE": "bistro"})
    assert standings(run) == {"UCX_MEM_CUDA_HOOK_MODE": "needed"}


def test_a_setting_that_stops_ucx_is_found(stack, tmp_path):
    site = {"UCX_RNDV_SCHEME": "quick", "UCX_ZCOPY_THRESH": "big", "UCX_MEMTYPE_CACHE": "n"}
    run = matrix(stack, RECENT, tmp_path, *only("host", "driver"), env=site)
    assert run.status == 2 and not run.cells(site=True, verdict="pass")
    assert run.report["findings"][0]["id"] == "setting-fatal"
    assert run.change == {"UCX_RNDV_SCHEME": None, "UCX_ZCOPY_THRESH": None}
    assert standings(run)["UCX_MEMTYPE_CACHE"] == "untested"
