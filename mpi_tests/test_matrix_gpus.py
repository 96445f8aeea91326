"""`ucxdiag matrix` on a host with several emulated GPUs."""

from matrix_support import MPIEXEC, RECENT, matrix, only

DEFAULT = ["--transport", "mpi", "--allocator", "driver", "--operation", "send"]


def name_gpu(number):
    return f"GPU-656d756c-6174-6564-2d67-70752d30303{number}"


def for_each_rank(variable, *values):
    """Return a launcher that gives each rank its own value of a variable."""
    script = (
        f'set -- {" ".join(values)} "$@"; eval "export {variable}=\\$$((OMPI_COMM_WORLD_RANK + 1))"'
    )
    return [*MPIEXEC, "sh", "-c", f'{script}; shift {len(values)}; exec "$@"', "sh"]


def test_the_default_preset_finds_a_broken_gpu_that_no_rank_would_choose(stack, tmp_path):
    env = {"EMULATED_CUDA_CARDS": "4", "EMULATED_CUDA_BROKEN": "3"}
    env |= {"EMULATED_CUDA_LINKS": "nvlink,1-2=none", "EMULATED_CUDA_EXCLUSIVE": tmp_path.name}
    run = matrix(stack, RECENT, tmp_path, *DEFAULT, env=env)
    assert run.status == 2 and "GPU 3 of" in run.findings["gpu-failed"]["summary"]
    pairs = {
        tuple(pair["numbers"]): (pair["link"], cell["verdict"], (cell["route"] or {}).get("kind"))
        for pair in run.report["gpu_pairs"]
        for cell in pair["cells"]
        if cell["gpus"] == list(map(name_gpu, pair["numbers"]))
    }
    assert pairs == {
        (0, 1): ("nvlink", "pass", "zero-copy"),
        (0, 2): ("nvlink", "pass", "zero-copy"),
        (1, 3): ("nvlink", "error", None),
        (1, 2): ("none", "pass", "staged"),
        (2, 3): ("nvlink", "error", None),
        (0, 3): ("nvlink", "error", None),
    }
    assert "slow-path" not in run.findings


def test_ranks_that_see_the_gpus_in_different_orders_use_two(stack, tmp_path):
    launcher = for_each_rank("CUDA_VISIBLE_DEVICES", "1,2,3", "2,1")
    env = {"EMULATED_CUDA_CARDS": "4"}
    run = matrix(stack, RECENT, tmp_path, *only("driver"), launcher=launcher, env=env)
    assert run.status == 0
    assert {tuple(cell["gpus"]) for cell in run.cells()} == {(name_gpu(1), name_gpu(2))}
    assert "GPU 3 of" in run.text and "1 GPU that this job may not use" in run.text


def test_a_cell_names_the_gpus_that_it_really_used(stack, tmp_path):
    options = [*only("driver"), "--vary", "CUDA_VISIBLE_DEVICES=2"]
    run = matrix(stack, RECENT, tmp_path, *options, env={"EMULATED_CUDA_CARDS": "3"})
    (varied,) = run.cells(purpose="vary")
    assert varied["gpus"] == [name_gpu(2)] * 2


def test_ranks_that_a_cgroup_confines_to_one_gpu_each_are_a_slow_path(stack, tmp_path):
    launcher = for_each_rank("EMULATED_CUDA_CGROUP", "0", "1")
    env = {"EMULATED_CUDA_CARDS": "2", "EMULATED_CUDA_LINKS": "nvlink"}
    run = matrix(stack, RECENT, tmp_path, *only("driver"), launcher=launcher, env=env)
    assert run.status == 1
    assert "a rank cannot see its peer's GPU" in run.findings["slow-path"]["summary"]
    assert [gpu["number"] for gpu in run.report["gpus"]] == [0, 1]
