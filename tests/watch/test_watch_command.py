"""`ucxdiag watch` on commands that have no UCX."""

import json
import os
import pty
import subprocess

import pytest
from command_support import UCXDIAG, environment, ucxdiag


def test_input_and_output_pass_through_and_nothing_seen_is_unknown(tmp_path):
    script = "cat; echo complaint >&2; exit 7"
    done = ucxdiag("watch", "--json", "w.json", "sh", "-c", script, cwd=tmp_path, input="text\n")
    assert (done.returncode, done.stdout) == (3, "text\n")
    assert done.stderr.startswith("complaint\n") and "\nUNKNOWN: Nothing was checked" in done.stderr
    result = json.loads((tmp_path / "w.json").read_text())
    assert (result["program_exit"], result["ranks_watched"], result["buffers"]) == (7, 0, [])
    assert os.listdir(tmp_path) == ["w.json"]


def test_the_program_keeps_the_terminal(tmp_path):
    ours, theirs = pty.openpty()
    script = "read word </dev/tty; echo $word > heard"
    process = subprocess.Popen(
        [*UCXDIAG, "watch", "--", "sh", "-c", script],
        cwd=tmp_path,
        env=environment(),
        preexec_fn=lambda: os.login_tty(theirs),
    )
    os.write(ours, b"hello\n")
    assert (process.wait(20), (tmp_path / "heard").read_text()) == (3, "hello\n")


def test_a_late_tee_and_the_sites_own_preload_survive(tmp_path):
    script = '(sleep 0.5; echo "$LD_PRELOAD" > late) &'
    ucxdiag("watch", "--", "sh", "-c", script, cwd=tmp_path, env={"LD_PRELOAD": "libm.so.6"})
    assert (tmp_path / "late").read_text().endswith("libwatch.abi3.so:libm.so.6\n")


def test_json_replaces_only_its_own_kind_of_file(tmp_path):
    (tmp_path / "app.py").write_text("precious")
    for _ in range(2):
        ucxdiag("watch", "--json", "app.py", "--", "true", cwd=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["app.py", "app.py~"]
    assert (tmp_path / "app.py~").read_text() == "precious"


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["--", "no-such-program"], {}, "cannot start 'no-such-program'"),
        (["--"], {}, "COMMAND"),
        (["--json", "missing/w.json", "--", "touch", "ran"], {}, "missing"),
        (["--timeout", "0", "--", "touch", "ran"], {}, "--timeout"),
        (["--", "touch", "ran"], {"UCXDIAG_SHARED_DIR": "missing"}, "UCXDIAG_SHARED_DIR"),
    ],
)
def test_bad_input(tmp_path, arguments, env, message):
    done = ucxdiag("watch", *arguments, cwd=tmp_path, env=env)
    assert (done.returncode, done.stdout, os.listdir(tmp_path)) == (3, "", [])
    assert message in done.stderr


def test_an_install_without_the_library_is_told_how_to_get_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ucxdiag.native.__file__", str(tmp_path / "__init__.py"))
    done = cli("watch", "--", "true")
    assert done.status == 3 and "internal error" not in done.err
    assert "libwatch.abi3.so was not built; install ucxdiag with pip" in done.err
    assert os.listdir(tmp_path) == []
