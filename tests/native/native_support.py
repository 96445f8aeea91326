"""Building the C libraries, the fakes and the test programs, and running those programs."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

from rig.cache import build_once
from support import skip_outside_ci

from ucxdiag.model.releases import parse_release

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

#: A release for each signature that the cache's functions have had, among those the guard knows.
CACHE_FORMS = ["1.9.0", "1.11.2", "1.12.1", "1.22.0"]
OLDEST, *_, NEWEST = CACHE_FORMS
#: The fake of this release passes six arguments that nobody knows the meaning of.
FUTURE = "2.0.0"
#: This release is newer than the guard knows, and has changed nothing.
NEXT = "1.50.0"
#: Later releases that have each changed one thing, by the macro that makes the fake do so.
CHANGES = {
    change: f"1.{minor}.0"
    for minor, change in enumerate(
        [
            *("UPDATE_BY_INFO", "ADDED_RESULT", "WIDER_FLAGS", "MOVED_TYPE", "LARGER_INFO"),
            *("RENUMBERED_TYPES", "OTHER_MISS_STATUS", "OTHER_OFF_STATUS"),
            *("RENAMED_LOOKUP", "RENAMED_UPDATE"),
            *("HANGS_ON_UNKNOWN_DEVICE", "EXITS_ON_UNKNOWN_DEVICE"),
        ],
        start=51,
    )
}
#: The test programs handle their own crashes.
_ASAN_OPTIONS = "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:disable_coredump=1"


def list_cases(program):
    """Return the names of the cases in a test program that check their own results."""
    return re.findall(r"^CASE\((\w+)\)", (HERE / f"programs/{program}.c").read_text(), re.M)


def list_extensions(checkout=CHECKOUT):
    """Return the libraries that setup.py describes, by name."""
    with mock.patch("setuptools.setup") as setup, chdir(checkout):
        runpy.run_path("setup.py")
    extensions = setup.call_args.kwargs["ext_modules"]
    return {extension.name.rpartition(".lib")[2]: extension for extension in extensions}


def run_build_step(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def gcc(*arguments, **options):
    if not shutil.which("gcc"):
        skip_outside_ci("gcc is needed to test the C libraries")
    run_build_step("gcc", "-D_GNU_SOURCE", *WARNINGS, *arguments, **options)


def compile_once(path, *arguments):
    """Return the path, after gcc has written it, unless some pytest process has done that."""

    def build(stamp_folder):
        stamp_folder.mkdir()
        gcc(*arguments, "-o", path)

    build_once(Path(f"{path}.stamp"), build)
    return path


class Fakes:
    """The libraries in fakes/. Each method returns the path of one."""

    def __init__(self, folder):
        self._folder = folder

    def _build(self, name, source, *options):
        path = self._folder / name
        flags = ["-shared", "-fPIC", "-fno-builtin", f"-Wl,-soname,{path.name}"]
        return compile_once(path, *flags, HERE / "fakes" / source, *options)

    def libcuda(self, *, imports_mmap=True):
        if imports_mmap:
            return self._build("cuda/libcuda.so.1", "cuda.c")
        return self._build("cuda-without-mmap/libcuda.so.1", "cuda.c", "-DWITHOUT_MMAP")

    def libucp(self, version, name="libucp.so.0"):
        """Each release's libucs has a name of its own, so that one process can load several."""
        numbers = zip(("MAJOR", "MINOR", "PATCH"), parse_release(version), strict=True)
        macros = [f"-D{macro}={number}" for macro, number in numbers]
        macros += [f"-D{change}" for change in CHANGES if CHANGES[change] == version]
        libucs = self._build(f"{version}/libucs-{version}.so", "ucs.c", *macros)
        return self._build(f"{version}/{name}", "ucp.c", *macros, libucs, "-Wl,-rpath,$ORIGIN")

    def sender(self, version):
        """Its libucp is renamed, as those in wheels are."""
        libucp = self.libucp(version, f"libucp-{version}.so")
        return self._build(f"{version}/libsender.so", "sender.c", libucp, "-Wl,-rpath,$ORIGIN")

    def early_user(self):
        return self._build("early/libearly.so", "early.c", self.libucp(NEWEST))

    def tool(self):
        return self._build("tool/libtool.so", "tool.c", "-ldl")

    def cuda_module(self, version):
        """Like UCX's own, it is linked to libucs and to the driver."""
        libucs = self.libucp(version).with_name(f"libucs-{version}.so")
        linking = ["-Wl,--no-as-needed", libucs, self.libcuda()]
        return self._build(f"{version}/libuct_cuda.so.0", "importer.c", *linking)

    def plugin(self):
        return self._build("plugin/libplugin.so", "plugin.c")

    def importer(self, *options):
        return self._build(f"importer{''.join(options)}/libimporter.so", "importer.c", *options)


class Build:
    """ucxdiag's C libraries and the test programs, with or without the sanitizers."""

    def __init__(self, folder, fakes, *, is_sanitized):
        self.is_sanitized = is_sanitized
        self._folder, self._fakes = folder, fakes
        self._sanitizers = SANITIZERS if is_sanitized else []
        build_once(folder / "libraries", self._build_libraries)

    def _build_libraries(self, libraries):
        probe = self._folder / "probe"
        try:
            gcc(*self._sanitizers, "-xc", "-", "-o", probe, input="int main(void) { return 0; }")
            run_build_step(probe, env={})
        except AssertionError as error:
            skip_outside_ci(f"gcc cannot build a working program with {self._sanitizers}: {error}")
        # The two builds also differ in optimization, as users' builds do.
        flags = [*WARNINGS, *self._sanitizers, "-O0" if self.is_sanitized else "-O2"]
        variables = {"CC": "gcc", "CFLAGS": " ".join(flags), "PATH": os.environ["PATH"]}
        folders = ["-b", libraries, "-t", self._folder / "objects"]
        command = [sys.executable, "setup.py", "build_ext", "--force", *folders]
        run_build_step(*command, cwd=CHECKOUT, env=variables)

    def library(self, name):
        return self._folder / f"libraries/ucxdiag/native/lib{name}.abi3.so"

    def _build_program(self, name):
        objects = self._folder / "objects/ucxdiag/native"
        linked = [*objects.glob("linking/*.o")]
        if name in ("records", "layouts"):
            linked += [
                path
                for part in ("guard", "watch", "mpi", "races", "routes")
                for path in objects.glob(f"{part}/*.o")
            ]
        elif name != "late":
            linked += [self._fakes.libcuda(), self._fakes.libucp(NEWEST)]
        flags = ["-rdynamic", "-pthread", "-fPIE", "-pie", f"-I{CHECKOUT}/ucxdiag/native"]
        source = HERE / f"programs/{name}.c"
        return compile_once(self._folder / name, *flags, *self._sanitizers, source, *linked, "-ldl")

    def run(self, program, *arguments, preload=(), ucx=NEWEST, libcuda=None, env=None, status=0):
        """Run a case or scene on the fakes, check its exit status, and return the process."""
        libraries = [libcuda or self._fakes.libcuda(), self._fakes.libucp(ucx)]
        variables = {
            "LD_LIBRARY_PATH": ":".join(str(library.parent) for library in libraries),
            "LD_PRELOAD": ":".join(map(str, preload)),
            "ASAN_OPTIONS": _ASAN_OPTIONS,
            **(env or {}),
        }
        command = [self._build_program(program), *map(str, arguments)]
        done = subprocess.run(
            command, env=variables, cwd=self._folder, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stderr
        return done


class Record(dict):
    """One of libwatch's records, with the last value of each key. `lines` has them all."""

    def __init__(self, text):
        self.lines = [tuple(line.split(" ", 1)) for line in text.split("\n")]
        super().__init__(self.lines)

    def list_values(self, wanted):
        return [value for key, value in self.lines if key == wanted]

    def list_functions(self, key="frame"):
        return [frame.split()[1] for frame in self.list_values(key)]

    def pick(self, *keys):
        return tuple(int(self[key]) if self[key].isdigit() else self[key] for key in keys)


def read_records(path):
    *texts, rest = path.read_text().split("\n\n")
    assert not rest
    return [Record(text) for text in texts]
