"""`ucxdiag imports` on real extension modules."""

import shutil
import sys
from itertools import permutations

import pytest
from command_support import ucxdiag, ucxdiag_json
from trial_support import build_library, build_module

from ucxdiag.trial.import_experiment import MAX_MODULES, list_orders
from ucxdiag.trial.libraries import is_gpu_or_mpi, parse_library_name


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    directory = tmp_path_factory.mktemp("modules")
    runtime = build_library(directory / "libruntime.so")
    for name in ("tensors", "graphs", "engine", "recommender", "frames", "stuck_at_exit"):
        build_module(directory, name, runtime)
    return directory


def by_order(result):
    return {" ".join(run["modules"]): run for run in result["runs"]}


def test_a_crash_at_exit_in_some_runs_of_one_order(built):
    result = ucxdiag_json("imports", "tensors", "graphs", cwd=built)
    assert (result["exit"], result["ids"]) == (2, ["exit-order-crash"])
    assert result["safe_order"] == ["graphs", "tensors"]
    runs = by_order(result)
    assert list(runs.pop("tensors graphs")["faults"]) == ["exit-crash"]
    assert [run["failures"] for run in runs.values()] == [0, 0, 0]
    assert runs["graphs tensors"]["confirmation"]["p_value"] <= 0.002
    summary = result["findings"][0]["summary"]
    assert "when tensors is imported before graphs" in summary
    assert "not UCX's fault" in summary


def test_an_engine_outlives_its_runtime(built):
    result = ucxdiag_json("imports", "--repeat", 2, "engine", "json", cwd=built)
    assert (result["exit"], result["ids"], result["safe_order"]) == (2, ["exit-order-crash"], None)
    assert "even with engine alone" in result["findings"][0]["summary"]
    assert [run["failures"] for run in result["runs"]] == [2, 0, 2, 2]


def test_a_freed_memory_resource_crashes_the_next_import(built):
    done = ucxdiag("imports", "--repeat", 2, "recommender", "frames", cwd=built)
    text = " ".join(done.stdout.split())
    assert done.returncode == 2
    assert "crash at import of frames (SIGSEGV)" in text
    assert "Safe order: `import frames, recommender`" in text
    assert "[not-ucx" in text
    assert "at exit" not in text
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert not list(built.glob("core*"))


def test_under_try_no_setting_matters(built):
    result = ucxdiag_json("try", "--", *_python("recommender, frames"), cwd=built)
    assert (result["exit"], result["ids"][0], result["recommendation"]) == (2, "not-ucx", None)


def _python(modules):
    return [sys.executable, "-c", f"import {modules}"]


def test_one_early_crash_makes_no_order_safe(tmp_path):
    (tmp_path / "early.py").touch()
    (tmp_path / "late.py").write_text(
        "import os, sys\n"
        "if 'early' in sys.modules and not os.path.exists('once'):\n"
        "    open('once', 'w').close(), os.abort()\n"
    )
    result = ucxdiag_json("imports", "--repeat", 2, "early", "late", cwd=tmp_path)
    assert (result["ids"], result["safe_order"]) == (["not-ucx", "inconclusive"], None)


def test_an_exception_in_one_order_is_a_result_and_not_bad_input(tmp_path):
    (tmp_path / "early.py").touch()
    (tmp_path / "late.py").write_text(
        "import sys\nif 'early' in sys.modules: raise ImportError('undefined symbol: f')"
    )
    result = ucxdiag_json("imports", "--repeat", 1, "early", "late", cwd=tmp_path)
    assert (result["exit"], result["safe_order"]) == (2, ["late", "early"])
    assert "undefined symbol: f" in result["findings"][0]["evidence"][1]


def test_a_hang_is_told_from_a_crash(built):
    result = ucxdiag_json("imports", "--timeout", 1.5, "--repeat", 1, "stuck_at_exit", cwd=built)
    assert (result["exit"], result["runs"][0]["faults"]) == (2, {"exit-hang": 1})


def test_leaving_quietly_during_an_import_is_no_pass(tmp_path):
    (tmp_path / "quitter.py").write_text("import os; os._exit(0)")
    result = ucxdiag_json("imports", "--repeat", 1, "quitter", cwd=tmp_path)
    assert result["runs"][0]["faults"] == {"import-crash": 1}


def test_healthy_modules(tmp_path):
    result = ucxdiag_json("imports", "--repeat", 1, "zlib", "os.path", "zlib", cwd=tmp_path)
    assert (result["exit"], result["ids"], result["duplicates"]) == (0, ["no-fault"], [])
    assert list(by_order(result)) == ["zlib", "os.path", "zlib os.path", "os.path zlib"]


def test_libraries_loaded_twice(tmp_path):
    old = [build_library(tmp_path / name, 1) for name in ("libcudart.so.11.0", "libucp.so.0")]
    renamed = ("libcudart-9335f6a2.so.12.4.127", "libucp-0a1b2c3d.so.0.0.0")
    new = [build_library(tmp_path / "new.libs" / name, 2) for name in renamed]
    build_module(tmp_path, "old", *old, behaviour="harmless")
    build_module(tmp_path, "new", *new, behaviour="harmless")
    result = ucxdiag_json("imports", "--repeat", 1, "old", "new", cwd=tmp_path)
    assert (result["exit"], result["ids"]) == (1, ["ucx-version-mix", "library-version-mix"])
    assert {
        library["name"]: [(copy["module"], copy["version"]) for copy in library["copies"]]
        for library in result["duplicates"]
    } == {
        "libcudart": [("old", "11.0"), ("new", "12.4.127")],
        "libucp": [("old", "0"), ("new", "0.0.0")],
    }

    # The second copy arrives with the very import that the process does not survive.
    (tmp_path / "clash.py").write_text("import os, sys, new\nif 'old' in sys.modules: os.abort()")
    result = ucxdiag_json("imports", "--repeat", 1, "old", "clash", cwd=tmp_path)
    assert (result["exit"], result["ids"][0]) == (2, "ucx-version-mix")


def test_an_unloaded_or_identical_copy_is_no_second_build(tmp_path):
    first = build_library(tmp_path / "librmm.so", 1)
    other = build_library(tmp_path / "other" / "librmm.so.2", 2)
    twin = shutil.copy(first, tmp_path / "other")
    (tmp_path / "prober.py").write_text(
        f"import ctypes, _ctypes\nctypes.CDLL('{first}'), ctypes.CDLL('{twin}')\n"
        f"_ctypes.dlclose(ctypes.CDLL('{other}')._handle)"
    )
    assert ucxdiag_json("imports", "--repeat", 1, "prober", cwd=tmp_path)["duplicates"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["json", "no_such_module"], "No module named 'no_such_module'"),
        (["os; print(1)"], "is not a module name"),
        (["--timeout", "nan", "os"], "--timeout takes a positive number"),
        (["--python", "/bin/true", "os"], "did not get as far as an import"),
        ([f"m{number}" for number in range(13)], "the limit is 12"),
    ],
)
def test_bad_input(tmp_path, arguments, message):
    done = ucxdiag("imports", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "")
    assert message in done.stderr


@pytest.mark.parametrize("count", range(3, MAX_MODULES + 1))
def test_few_orders_still_put_every_three_modules_in_every_order(count):
    modules = tuple(f"m{number}" for number in range(count))
    chosen = list_orders(modules)
    assert chosen[0] == modules
    assert len(set(chosen)) == len(chosen) <= 24
    for three in permutations(modules, 3):
        assert any(tuple(name for name in order if name in three) == three for order in chosen)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("libucs-1a2b3c4d-5e6f7a8b.so.0.0.0", "libucs"),
        ("libcudart.782fcab0.so.11.0", "libcudart"),
        ("libnvrtc-builtins.so.12.4", "libnvrtc-builtins"),
        ("lib.cpython-311-x86_64-linux-gnu.so", None),
    ],
)
def test_library_names(file, name):
    assert parse_library_name(f"/some/where/{file}") == name


def test_curl_is_not_cuda():
    assert is_gpu_or_mpi("libcurand")
    assert not is_gpu_or_mpi("libcurl")
