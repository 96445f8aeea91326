"""A virtual machine with two Soft-RoCE adapters, in which UCX's own verbs transports run.

The guest sees this machine's files, and has no network card, so nothing leaves it.
"""

import ctypes
import lzma
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from . import conda, debian
from .cache import CHECKOUT, cached, digest, require, run
from .errors import RigError

_INIT = Path(__file__).with_name("guest_init.sh")
#: Each is loaded after those that it depends on. Soft-RoCE asks for crc32 without depending on it.
_MODULES = (
    *("virtio_pci", "9pnet_virtio", "9p", "overlay"),
    *("crc32_generic", "dummy", "ib_uverbs", "rdma_ucm", "rdma_rxe"),
)
_KERNEL_OPTIONS = (
    *("console=ttyS0", "quiet", "panic=-1", "mitigations=off", "no_timer_check"),
    # With libraries at the same addresses in each process, qemu translates their code only once.
    "norandmaps",
    # The guest is told that its processor runs at 20 GHz, so its clock is 5 to 10 times too slow.
    # That stretches every timeout in it, as the slowness of emulation calls for.
    *("tsc_early_khz=20000000", "tsc=reliable", "clocksource=tsc"),
)
_VERBS_PACKAGES = ("rdma-core=65.0", "libnl=3.11.0")
_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.2


def verbs_libraries() -> Path:
    """Install libibverbs with its driver for Soft-RoCE, and return their folder."""
    name = f"guest/verbs-{digest(*_VERBS_PACKAGES)}"
    return cached(name, lambda folder: conda.install(folder, *_VERBS_PACKAGES)) / "lib"


def _read_modules(root: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and contents of each module in order, unless the kernel has it built in."""
    files = {path.name.split(".")[0].replace("-", "_"): path for path in root.rglob("*.ko*")}

    def with_dependencies(name: str) -> Iterator[tuple[str, bytes]]:
        if path := files.pop(name.replace("-", "_"), None):
            contents = path.read_bytes()
            if path.suffix == ".xz":
                contents = lzma.decompress(contents)
            for needed in re.findall(rb"\0depends=([^\0]+)", contents)[:1]:
                for other in needed.decode().split(","):
                    yield from with_dependencies(other)
            yield name, contents

    for name in _MODULES:
        yield from with_dependencies(name)


def _build_image(folder: Path) -> None:
    """Put Debian's kernel in the folder, with an initramfs that runs guest_init.sh."""
    unpacked, files = folder / "unpacked", folder / "files"
    debian.unpack_alone(unpacked, debian.find_kernel_package(), "busybox-static")
    next(unpacked.glob("boot/vmlinuz-*")).rename(folder / "kernel")
    (files / "modules").mkdir(parents=True)
    for index, (name, contents) in enumerate(_read_modules(unpacked)):
        (files / f"modules/{index:02}-{name}.ko").write_bytes(contents)
    next(unpacked.glob("**/bin/busybox")).rename(files / "busybox")
    shutil.copy(_INIT, files / "init")
    (files / "init").chmod(0o755)
    pack = "./busybox find . | ./busybox cpio -o -H newc > ../initramfs"
    run("pack the guest's initramfs", "env", f"--chdir={files}", "sh", "-c", pack)
    shutil.rmtree(unpacked)
    shutil.rmtree(files)


def _compile_python(variables: Mapping[str, str]) -> None:
    """Compile here what every process imports. The guest would be slow at it, and then forget."""
    python = Path(variables["VIRTUAL_ENV"], "bin/python")
    run("compile ucxdiag", python, "-m", "compileall", "-q", CHECKOUT / "ucxdiag")
    imports = "import mpi4py, ucxdiag.cli.main, ucxdiag.matrix.leader"
    run("import ucxdiag", python, "-c", imports, PYTHONDONTWRITEBYTECODE="")


def _share(tag: str, folder: Path, access: str = "") -> list[str]:
    path = str(folder).replace(",", ",,")
    options = f"local,path={path},mount_tag={tag},security_model=none,multidevs=remap{access}"
    return ["-virtfs", options]


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _relay_output(machine: subprocess.Popen[bytes], control: Path) -> None:
    """Copy what the command prints to our own streams, until the guest has stopped."""
    with open(control / "stdout", "rb") as stdout, open(control / "stderr", "rb") as stderr:
        has_stopped = False
        while not has_stopped:
            try:
                machine.wait(_POLL_SECONDS)
                has_stopped = True
            except subprocess.TimeoutExpired:
                pass
            for printed, stream in ((stdout, sys.stdout), (stderr, sys.stderr)):
                stream.buffer.write(printed.read())
                stream.flush()


def run_command(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Boot a guest, run the command there in the current folder, and return its exit status."""
    qemu = require("qemu-system-x86_64", "to boot the guest (Debian: qemu-system-x86)")
    require("rdma", "to make the guest's adapters (Debian: iproute2)")
    image = cached(f"guest/image-{digest(_INIT, *_MODULES)}", _build_image)
    _compile_python(variables)
    with tempfile.TemporaryDirectory(prefix="rig-guest") as name:
        control, settings = Path(name), [f"{key}={value}" for key, value in variables.items()]
        (control / "folder").write_text(str(Path.cwd()))
        (control / "command").write_bytes(
            f"exec env -i {shlex.join([*settings, *command])}\n".encode(errors="surrogateescape")
        )
        for stream in ("stdout", "stderr"):
            (control / stream).touch()
        options = [
            # Newer processors have instructions that are slower to emulate than those they replace.
            *("-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "4G"),
            *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio"),
            *("-kernel", f"{image}/kernel", "-initrd", f"{image}/initramfs"),
            *("-append", " ".join(_KERNEL_OPTIONS)),
            *_share("root", Path("/"), ",readonly=on"),
            *_share("folder", Path.cwd()),
            *_share("control", control),
        ]
        with (
            open(control / "console", "wb") as console,
            subprocess.Popen(
                [qemu, *options],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                preexec_fn=_die_with_parent,
            ) as machine,
        ):
            try:
                _relay_output(machine, control)
            finally:
                machine.kill()
        if not (control / "status").exists():
            last_lines = (control / "console").read_text(errors="replace").splitlines()[-40:]
            print(*last_lines, sep="\n", file=sys.stderr)
            raise RigError("the guest stopped before the command had ended")
        return int((control / "status").read_text())
