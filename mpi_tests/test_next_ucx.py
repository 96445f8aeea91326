"""Real UCX builds that have been made to report a release which is newer than ucxdiag knows."""

import os
import re
import shutil
import struct
import subprocess

import pytest
from matrix_support import MPIEXEC, NEW, PROGRAMS, RECENT, matrix, only
from rig.cache import CHECKOUT, build_once, require
from rig.names import UCX_BUILDS
from watch_support import places

from ucxdiag.model.releases import GlobalMemtypeCache, KnownInternals, parse_release
from ucxdiag.model.self_check import Interface
from ucxdiag.native import library_path

_MAJOR, _MINOR = parse_release(KnownInternals.through)
NEXT, LATER, NEXT_MAJOR = (
    f"{_MAJOR}.{_MINOR + 1}.0",
    f"{_MAJOR}.{_MINOR + 7}.0",
    f"{_MAJOR + 1}.0.0",
)
GUARD = ["ucxdiag", "guard", "--"]
MISSED = "async-ptsz"
NOTIFY_THEN_SEND = [*MPIEXEC, "python", PROGRAMS / "notify_then_send.py", MISSED, "notify"]
LOOKUP, OPEN_INTERFACE = "ucs_memtype_cache_lookup", "uct_iface_open"


def set_version(libucp, real_version, version):
    """Replace the code of ucp_get_version, and the text of ucp_get_version_string."""
    command = [
        require("objdump", "to find a function's code"),
        "-F",
        "--disassemble=ucp_get_version",
    ]
    listing = subprocess.check_output([*command, libucp], text=True)
    start = int(re.search(r"<ucp_get_version\S*> \(File Offset: (\w+)\):", listing)[1], 16)
    # This is `movl $number, (%register)` for %rdi, %rsi and %rdx, and then `ret`.
    stores = zip((0x07, 0x06, 0x02), parse_release(version), strict=True)
    code = b"".join(struct.pack("<BBI", 0xC7, *store) for store in stores) + b"\xc3"
    data = bytearray(libucp.read_bytes())
    data[start : start + len(code)] = code
    old_text = f"{real_version}\0".encode()
    libucp.write_bytes(data.replace(old_text, version.encode().ljust(len(old_text), b"\0")))


def rename_symbol(library, name):
    """Change the last two letters so that the name keeps its place in the hash table."""
    old = name.encode()
    new = old[:-2] + bytes([old[-2] + 1, old[-1] - 33])
    library.write_bytes(library.read_bytes().replace(old + b"\0", new + b"\0"))


@pytest.fixture
def later_ucx(stack, run_folder):
    """`later_ucx(version, renamed, name)` returns the variables that give a stack such a UCX."""

    def make(version, renamed="", name=NEW):
        def build(folder):
            shutil.copytree(stack.ucx_prefix(name), folder, symlinks=True)
            package = (folder / "lib/pkgconfig/ucx.pc").read_text()
            real_version = re.search(r"Version: (\S+)", package)[1]
            set_version(folder / "lib/libucp.so.0.0.0", real_version, version)
            for library in folder.glob("lib/**/libuc*.so.0.0.0") if renamed else []:
                rename_symbol(library, renamed)

        return {"UCXDIAG_RIG_UCX": build_once(run_folder / f"{name}-{version}-{renamed}", build)}

    return make


@pytest.fixture
def watch_large_sends(watch, scene):
    def run(site):
        command = scene(NEW, "stream", source=PROGRAMS / "route_scenes.c")
        return watch(NEW, *command, "gpu", "gpu", str(8 << 20), "4", env=site)

    return run


def read_doctor(stack, site):
    done = stack(RECENT, "ucxdiag", "doctor", env=site)
    assert done.returncode == 0, done.stdout + done.stderr
    return " ".join(done.stdout.split())


@pytest.mark.parametrize("version", [NEXT, LATER, NEXT_MAJOR])
def test_the_guard_cures_a_missed_allocation(stack, scene, later_ucx, version):
    command, site = scene(NEW, "reuse"), later_ucx(version)
    assert stack(NEW, *command, env=site).returncode
    done = stack(NEW, *GUARD, *command, env=site)
    assert done.returncode == 0 and "ucxdiag guard" not in done.stderr, done.stderr


def test_watch_sees_what_it_sees_on_the_real_release(watch, scene, watch_large_sends, later_ucx):
    site = later_ucx(NEXT_MAJOR)
    real, later = (watch(NEW, *scene(NEW, "several"), env=env) for env in (None, site))
    assert later["ids"] == ["memtype-misdetect"] and places(later) == places(real)
    assert f"UCX {NEXT_MAJOR} is newer than ucxdiag knows, and passed" in later["summary"]
    assert "self-check" not in real["summary"]

    real, later = map(watch_large_sends, (None, site))
    assert later["exit"] == 0 and later["routes"][0]["lanes"] == ["cuda_ipc/cuda"]
    assert later["routes"] == real["routes"]


def test_check_buffer_finds_a_missed_allocation_and_notify_cures_it(stack, later_ucx):
    done = stack(NEW, *NOTIFY_THEN_SEND, env=later_ucx(LATER))
    assert (done.returncode, done.stdout.count("sent from the host")) == (0, 2), done.stderr


def test_the_matrix_proves_the_guard_and_doctor_shows_the_check(stack, later_ucx, tmp_path):
    site = later_ucx(NEXT, name=RECENT)
    run = matrix(stack, RECENT, tmp_path, *only(MISSED), "--guard", env=site)
    assert run.report["guard"]["outcome"] == "proved" and f"UCX {NEXT}" in run.text, run.text
    screen = read_doctor(stack, site)
    assert "notify_buffer: passed" in screen and "routes: passed" in screen


def test_changed_transports_only_make_the_routes_unknown(
    stack, watch, scene, watch_large_sends, later_ucx
):
    site, failure = later_ucx(NEXT, OPEN_INTERFACE), f"found no call to {OPEN_INTERFACE}"
    assert stack(NEW, *GUARD, *scene(NEW, "reuse"), env=site).returncode == 0
    assert watch(NEW, *scene(NEW, "missed"), env=site)["ids"] == ["memtype-misdetect"]
    result = watch_large_sends(site)
    assert (result["exit"], result["ids"]) == (3, ["route-unknown"])
    assert failure in result["findings"][0]["summary"] and result["race_checks"]
    assert [(row["kind"], row["sent_bytes"]) for row in result["routes"]] == [("unknown", 32 << 20)]


def test_a_changed_cache_leaves_the_routes_and_makes_watch_not_ok(watch_large_sends, later_ucx):
    result = watch_large_sends(later_ucx(NEXT, LOOKUP))
    assert (result["exit"], result["ids"], result["program_exit"]) == (3, ["not-tested"], 0)
    assert f"found no call to {LOOKUP}" in result["findings"][0]["summary"]
    assert result["routes"][0]["lanes"] == ["cuda_ipc/cuda"]
    assert "passed the self-check" not in result["summary"]


def test_every_command_says_how_a_changed_cache_failed(stack, later_ucx, tmp_path):
    site, failure = later_ucx(NEXT, LOOKUP, RECENT), f"found no call to {LOOKUP}"
    run = matrix(stack, RECENT, tmp_path, *only(MISSED), "--guard", env=site)
    guard = run.report["guard"]
    assert guard["outcome"] == "stood-aside" and failure in guard["summary"], guard
    assert run.change == {"UCX_MEMTYPE_CACHE": "n"} and "memtype-misdetect" in run.findings

    screen = read_doctor(stack, site)
    assert f"FAILED, because reading libucp's imports {failure}" in screen
    assert "routes: passed" in screen

    program = (
        "from mpi4py import MPI; import ucxdiag; buffer = bytearray(8)\n"
        "print(ucxdiag.notify_buffer(buffer), ucxdiag.check_buffer(buffer))"
    )
    done = stack(RECENT, "python", "-c", program, env=site)
    assert done.stdout.startswith("False") and "no comparison" in done.stdout, done.stderr
    assert failure in done.stdout and failure in done.stderr


def run_self_check(stack, version, interface, program=None):
    """Start it as the guard does, which never does so on these releases."""
    name = f"ucx{version}"
    variables = {
        "UCXDIAG_SELF_CHECK_INTERFACE": str(interface.value),
        "UCXDIAG_SELF_CHECK_LIBRARIES": os.path.join(stack.ucx_prefix(name), "lib/libucp.so.0"),
    }
    command = ["/lib64/ld-linux-x86-64.so.2", program or library_path("self_check")]
    return stack(name, *command, env=variables).stdout.strip()


@pytest.mark.parametrize("version", UCX_BUILDS)
def test_it_passes_on_the_real_releases_that_have_todays_interfaces(stack, version):
    answers = [run_self_check(stack, version, interface) for interface in Interface]
    is_current = GlobalMemtypeCache.holds_for(parse_release(version))
    assert [answer == "passed" for answer in answers] == [is_current] * len(Interface), answers


# Each edit of abi/uct.h makes it differ from the real UCX as a later release might.
@pytest.mark.parametrize(
    ("old", "new", "failure"),
    [
        (r"(?=ucs_status_t \(\*ep_put_short)", "void *added;", "a transfer without"),
        (r"(?=ucs_status_t \(\*ep_am_zcopy)", "void *added;", "a transport's table"),
        (r"char cpu_mask\[128\]", "char cpu_mask[120]", "a transfer without"),
        (r"void \*buffer;\s+size_t length;", "size_t length; void *buffer;", "ep_get_zcopy"),
        (r"void \*address;\s+size_t length;", "size_t length; void *address;", "uct_mem_alloc"),
        ("ep_id, req_id, address, size", "ep_id, req_id, size, address", "RTS header"),
        ("ep_id, req_id", "req_id, ep_id", "RTR header"),
        ("sreq_id, rreq_id, address, size", "sreq_id, rreq_id, size, address", "RTR header"),
        ("RNDV_RTS = 9", "RNDV_RTS = 13", "RTS header"),
        ("GET_REQ = 18", "GET_REQ = 23", "UCP_AM_ID_GET_REQ"),
        ("PACKED_RKEY_MEMORY_TYPE = 8", "PACKED_RKEY_MEMORY_TYPE = 7", "packing a remote key"),
    ],
)
def test_it_notices_a_transport_layer_that_differs(stack, tmp_path, old, new, failure):
    for folder in ("abi", "linking", "self_check"):
        shutil.copytree(CHECKOUT / "ucxdiag/native" / folder, tmp_path / folder)
    text, edits = re.subn(old, new, (tmp_path / "abi/uct.h").read_text())
    assert edits == 1
    (tmp_path / "abi/uct.h").write_text(text)
    options = ["-D_GNU_SOURCE", "-shared", "-fPIC", "-Wl,--entry=run_self_check", "-ldl"]
    subprocess.run(["cc", *tmp_path.glob("*/*.c"), *options], cwd=tmp_path, check=True)
    version = list(UCX_BUILDS)[-1]
    assert failure in run_self_check(stack, version, Interface.TRANSPORTS, tmp_path / "a.out")
