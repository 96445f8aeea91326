"""`ucxdiag guard`, its library, and the guard in `try` and `recommend`, with no UCX."""

import json
import subprocess
from pathlib import Path

import pytest
from released_support import GUARD_IN_USE, GUARD_PROVED, REPORT, assert_kept, checked, ucxdiag

#: Prints what the C function returns, after opening the libraries that its arguments name.
NOTIFY = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(int argc, char **argv)
{
    void *library = NULL;
    for (int i = 1; i < argc; i++)
        library = dlopen(argv[i], RTLD_LAZY | RTLD_GLOBAL);
    int (*notify)(const void *address, size_t size) = dlsym(library, "ucxdiag_notify_buffer");
    printf("%d", notify(argv, sizeof *argv));
}
"""
NOTIFY_LINKED = r"""
#include <stdio.h>
int ucxdiag_notify_buffer(const void *address, size_t size);
int main(int argc, char **argv) { printf("%d", ucxdiag_notify_buffer(argv, sizeof *argv)); }
"""
#: The two libraries of a UCX 1.8, which is too old for the guard.
OLD_UCS = "void ucs_status_string(void) {} void ucs_memtype_cache_lookup(void) {}"
OLD_UCP = """
void ucs_memtype_cache_lookup(void);
void ucp_send(void) { ucs_memtype_cache_lookup(); }
void ucp_get_version(int *major, int *minor, int *patch) { *major = 1, *minor = 8, *patch = 0; }
"""


@pytest.fixture(scope="module")
def library():
    done = ucxdiag("guard", "--path", cwd="/")
    assert (done.returncode, done.stderr) == (0, "")
    (path,) = done.stdout.splitlines()
    return path


def compile_c(source, output, *options):
    command = ["cc", "-xc", "-", "-xnone", "-o", output, *options]
    subprocess.run(command, input=source, text=True, check=True)
    return output


def output_of(*command, env=None):
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def test_path_prints_the_library(library):
    path = Path(library)
    assert path.is_absolute() and path.is_file()
    # The manual's Fortran module opens it by this name.
    assert path.name == "libguard.abi3.so"


@pytest.mark.parametrize(("ending", "status"), [("exit 0", 0), ("exit 42", 42), ("kill $$", -15)])
def test_the_streams_and_the_exit_status_are_the_commands(tmp_path, ending, status):
    script = f"cat; echo error >&2; {ending}"
    done = ucxdiag("guard", "--", "sh", "-c", script, cwd=tmp_path, stdin="input")
    assert (done.returncode, done.stdout, done.stderr) == (status, "input", "error\n")


def test_it_goes_in_front_of_what_is_preloaded(library, tmp_path):
    preloaded = {"LD_PRELOAD": "libm.so.6"}
    done = ucxdiag("guard", "--", "printenv", "LD_PRELOAD", cwd=tmp_path, env=preloaded)
    assert done.stdout.replace(":", " ").split() == [library, "libm.so.6"]


def test_the_c_function_returns_1_with_no_ucx(library, tmp_path):
    assert output_of(compile_c(NOTIFY, tmp_path / "opens", "-ldl"), library) == "1"
    rpath = f"-Wl,-rpath,{Path(library).parent}"
    assert output_of(compile_c(NOTIFY_LINKED, tmp_path / "links", library, rpath)) == "1"


def test_the_c_function_returns_2_for_a_ucx_that_is_too_old(library, tmp_path):
    ucs = compile_c(OLD_UCS, tmp_path / "libucs.so", "-shared", "-fPIC")
    ucp = compile_c(OLD_UCP, tmp_path / "libucp.so", "-shared", "-fPIC", ucs)
    assert output_of(compile_c(NOTIFY, tmp_path / "opens", "-ldl"), ucp, library) == "2"


def test_try_does_not_vouch_for_the_guard_where_the_program_passes(library, tmp_path):
    done = ucxdiag("try", "--guard", "--format", "json", "--", "true", cwd=tmp_path)
    found = checked("try", done.stdout)
    assert done.returncode == 0
    assert_kept({"guard": {"verified": False, "library": library}}, found)
    assert found["guard"]["settings"] == found["recommendation"]["set"] == {}


def test_try_shows_the_guard_as_ld_preload_beside_the_rest_of_the_cure(library, tmp_path):
    script = """
        case "$UCX_CURE $UCX_MEMTYPE_CACHE $LD_PRELOAD" in
            "y n "* | y*libguard*) ;;
            *) kill -SEGV $$ ;;
        esac
    """
    options = ["--guard", "--vary", "UCX_CURE=y", "--format", "json"]
    done = ucxdiag("try", *options, "--", "sh", "-c", script, cwd=tmp_path)
    found = checked("try", done.stdout)
    assert done.returncode == 2
    assert found["recommendation"]["set"] == {"UCX_CURE": "y", "UCX_MEMTYPE_CACHE": "n"}
    assert_kept({"verified": True, "library": library}, found["guard"])
    assert found["guard"]["settings"] == {"UCX_CURE": "y"}
    settings = {"UCX_CURE": "y", "LD_PRELOAD": library}
    (guarded,) = (run for run in found["runs"] if run["settings"] == settings)
    assert_kept({"failures": 0, "confirmation": {"verdict": "confirmed"}}, guarded)


def test_the_recommended_guard_goes_in_front_of_what_is_preloaded(cli):
    (path,) = json.loads(GUARD_PROVED.read_text())["guard"]["paths"]
    snippet = cli("recommend", GUARD_PROVED, "--guard").out
    script = f'{snippet}\necho "$LD_PRELOAD $UCX_TLS ${{UCX_MEMTYPE_CACHE-unset}}"'
    printed = output_of("/bin/sh", "-c", script, env={"LD_PRELOAD": "libm.so.6"})
    assert printed == f"{path}:libm.so.6 sm,self,cuda_copy unset\n"


def test_recommend_refuses_a_guard_that_it_cannot_write(cli, tmp_path):
    redacted, two_paths = tmp_path / "redacted.json", tmp_path / "two-paths.json"
    assert cli("report", GUARD_PROVED, "--redact", "-f", "json", "-o", redacted).status == 0
    report = json.loads(GUARD_PROVED.read_text())
    report["guard"]["paths"].append("/opt/other/libguard.abi3.so")
    two_paths.write_text(json.dumps(report))
    cases = [[REPORT], [GUARD_IN_USE], [redacted], [two_paths], [GUARD_PROVED, "-f", "ucx-conf"]]
    for arguments in cases:
        done = cli("recommend", "--guard", *arguments)
        assert (done.status, done.out) == (3, ""), arguments
        assert "guard" in done.err and "internal error" not in done.err
