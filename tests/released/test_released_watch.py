"""`ucxdiag watch` on programs that have no UCX."""

import pytest
from released_support import assert_kept, checked, ucxdiag

NOTHING_SEEN = {"buffers_checked": 0, "gpu_buffers_checked": 0, "buffers": [], "advice": []}


@pytest.fixture
def watch(tmp_path):
    """Watch a shell script, and return the finished process and its JSON."""

    def run(script, *options, **how):
        words = ["--json", "watched.json", *options, "--", "sh", "-c", script]
        done = ucxdiag("watch", *words, cwd=tmp_path, **how)
        return done, checked("watch", (tmp_path / "watched.json").read_text())

    return run


def test_the_streams_pass_through_and_the_result_goes_to_standard_error(watch, tmp_path):
    script = "cat; echo error >&2"
    done, found = watch(script, stdin="input")
    assert (done.returncode, done.stdout) == (3, "input")
    assert done.stderr.startswith("error\n") and "UNKNOWN" in done.stderr
    wanted = {"command": ["sh", "-c", script], "status": "unknown", "program_exit": 0}
    assert_kept(wanted | NOTHING_SEEN, found)
    assert [path.name for path in tmp_path.iterdir()] == ["watched.json"]


@pytest.mark.parametrize(
    ("script", "options", "program_exit", "statuses"),
    [
        ("exit 42", [], 42, (3, "unknown")),
        ("kill -SEGV $$", [], -11, (3, "unknown")),
        ("sleep 600", ["--timeout", 0.5], None, (2, "critical")),
    ],
)
def test_how_the_program_ended(watch, script, options, program_exit, statuses):
    done, found = watch(script, *options)
    assert (done.returncode, found["status"]) == statuses
    assert found["program_exit"] == program_exit


def test_a_program_that_cannot_start(tmp_path):
    done = ucxdiag("watch", "--", "./missing", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "")
    assert "missing" in done.stderr and "internal error" not in done.stderr


def test_what_is_preloaded_stays(watch):
    done, _ = watch("printenv LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert "libm.so.6" in done.stdout.replace(":", " ").split()


@pytest.mark.parametrize(
    ("folder", "env"), [(".", {}), ("shared", {"UCXDIAG_SHARED_DIR": "shared"})]
)
def test_the_records_are_in_a_hidden_folder_until_the_run_ends(watch, tmp_path, folder, env):
    (tmp_path / "shared").mkdir()
    done, _ = watch("find . -maxdepth 2 -type d -name '.?*'", env=env)
    (hidden,) = (tmp_path / line for line in done.stdout.splitlines())
    assert hidden.parent == tmp_path / folder
    assert not hidden.exists()
