"""`ucxdiag try` on a UCX whose own ucx.conf has tuning for this host's processor."""

import json
import shutil

import pytest

STACK = "ompi4-ucx1.22"
TUNED = "UCX_CUDA_COPY_BW"


@pytest.fixture
def tried_values(stack, tmp_path):
    """Return the values of the tuned variable that `try` runs an incurable command with."""
    copy = tmp_path / "ucx"
    for part in ("lib", "etc"):
        shutil.copytree(stack.ucx_prefix(STACK) / part, copy / part, symlinks=True)
    with (copy / "etc/ucx/ucx.conf").open("a") as file:
        file.write(f"\n[Any processor]\nCPU model=*\n{TUNED}=12345MBs\n")

    def run(*command):
        words = ["ucxdiag", "try", "--format", "json", "--", *command]
        done = stack(STACK, *words, env={"UCXDIAG_RIG_UCX": copy}, cwd=tmp_path)
        settings = [tally["settings"] for tally in json.loads(done.stdout)["runs"]]
        return [variables[TUNED] for variables in settings if TUNED in variables]

    return run


def test_it_is_not_taken_for_a_setting_of_the_users(tried_values):
    assert tried_values("false") == []


def test_the_users_own_value_is_removed_which_leaves_the_tuning(tried_values):
    assert set(tried_values("env", f"{TUNED}=1MBs", "false")) == {None}
