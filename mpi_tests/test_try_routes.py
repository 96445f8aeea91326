"""`ucxdiag try` on a command that passes, but sends GPU data by a slow route."""

import json

import pytest
from matrix_support import MPIEXEC, PROGRAMS, RECENT

SCENES = PROGRAMS / "route_scenes.c"
NO_IPC = "sm,self,cuda_copy"
WITH_IPC = f"{NO_IPC},cuda_ipc"
AMOUNT = [str(8 << 20), "4"]

# A cure counts only if it makes the runs no longer.
pytestmark = pytest.mark.alone


@pytest.fixture
def attempt(stack, tmp_path):
    """`attempt(stack_name, *command)` returns the JSON of a `try` that warns of a slow route."""

    def run(name, *command, env=None):
        done = stack(name, "ucxdiag", "try", "--format=json", "--", *command, env=env, cwd=tmp_path)
        assert done.returncode == 1, done.stdout + done.stderr
        trial = json.loads(done.stdout)
        assert [finding["id"] for finding in trial["findings"]] == ["slow-path"]
        return trial

    return run


def assert_recommends(trial, settings):
    fix = trial["recommendation"]
    assert fix, trial["summary"]
    assert (fix["set"], fix["unset"], fix["verified"]) == (settings, [], True)


def test_cuda_ipc_is_added_to_a_list_of_transports(attempt, scene):
    command = [*scene(RECENT, "stream", source=SCENES), "gpu", "gpu", *AMOUNT]
    trial = attempt(RECENT, *command, env={"UCX_TLS": NO_IPC})
    assert_recommends(trial, {"UCX_TLS": WITH_IPC})


def test_a_nixl_read_is_cured(attempt):
    trial = attempt("nixl", "python", PROGRAMS / "route_nixl.py", "READ")
    assert_recommends(trial, {"UCX_CUDA_IPC_ENABLE_GET_ZCOPY": "on"})


def test_no_setting_is_recommended_for_pool_memory(attempt, scene):
    trial = attempt(RECENT, *scene(RECENT, "stream", source=SCENES), "pool", "pool", *AMOUNT)
    assert trial["recommendation"] is None
    assert "No setting that was tried cures that." in trial["summary"]
    assert "cudaMalloc" in trial["findings"][0]["next_step"]


def test_a_better_route_is_rejected_if_the_program_takes_much_longer(attempt, scene):
    # It fails at once without UCX_TLS, which keeps the search short.
    script = f'case $UCX_TLS in {NO_IPC}) ;; "") exit 1;; *) sleep 2;; esac; exec "$@"'
    command = scene(RECENT, "stream", launcher=["sh", "-c", script, "sh", *MPIEXEC], source=SCENES)
    trial = attempt(RECENT, *command, "gpu", "gpu", *AMOUNT, env={"UCX_TLS": NO_IPC})
    (cure,) = (run for run in trial["runs"] if run["settings"] == {"UCX_TLS": WITH_IPC})
    assert (cure["failures"], cure["slow_runs"]) == (0, 0) and cure["runs"] > 1
    assert trial["recommendation"] is None, trial["summary"]
