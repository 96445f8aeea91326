"""The real programs that read snippets. Each function returns the environment that results."""

import json
import os
import shutil
import subprocess
import tempfile

from rig import conda
from rig.cache import cached
from support import skip_outside_ci

_LMOD = "/usr/share/lmod/lmod/libexec/lmod"
_MODULES = ("/usr/lib/x86_64-linux-gnu/modulecmd.tcl", "/usr/share/Modules/libexec/modulecmd.tcl")
_MARK = "\0--\0"


def require(program, package):
    found = shutil.which(program)
    if not found:
        skip_outside_ci(f"{program} is missing: install {package}")
    return found


def lmod():
    return require(_LMOD, "Debian's lmod")


def environment_modules():
    """Debian's package conflicts with Lmod's, so conda-forge's is kept in the rig's cache."""
    if installed := next(filter(os.path.exists, _MODULES), None):
        return installed
    prefix = cached(
        "environment-modules",
        lambda folder: conda.install(folder, "environment-modules", dependencies=True),
    )
    return str(prefix / "bin" / "modulecmd")


def source(shell, snippet, folder, before):
    (folder / "snippet").write_text(snippet, encoding="utf-8")
    if shell == "tcsh":
        command = [require("tcsh", "Debian's tcsh"), "-fc", "source ./snippet && env -0"]
    else:
        command = [require(shell, shell), "-ec", ". ./snippet; env -0"]
    return _environments(command, folder, before)[0]


def load_and_unload(program, file_name, snippet, folder, before):
    (folder / "modules" / "fix").mkdir(parents=True, exist_ok=True)
    (folder / "modules" / "fix" / file_name).write_text(snippet, encoding="utf-8")
    script = r"""
        code=$("$0" bash load fix/1); eval "$code"; env -0; printf -- '--\0'
        code=$("$0" bash unload fix/1); eval "$code"; env -0
    """
    before = {**before, "MODULEPATH": str(folder / "modules"), "LMOD_IGNORE_CACHE": "1"}
    loaded, unloaded = _environments(["bash", "-ec", script, program], folder, before)
    assert loaded["LOADEDMODULES"] == "fix/1"
    return loaded, unloaded


def in_container(folder, dockerfile="", env_file=""):
    """Builds an empty image, and creates a container of it that is never started."""
    if os.getuid():
        skip_outside_ci("building a container image needs root")
    (folder / "Dockerfile").write_text(f"FROM scratch\nLABEL a=b\n{dockerfile}", encoding="utf-8")
    (folder / "variables").write_text(env_file, encoding="utf-8")

    def run(program, *words):
        storage = ["--root", f"{store}/root", "--runroot", f"{store}/run", "--storage-driver=vfs"]
        command = [require(program, f"Debian's {program}"), *storage, *words]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    # Podman refuses a path as long as pytest's.
    with tempfile.TemporaryDirectory() as store:
        podman = ["podman", "--tmpdir", store, "--events-backend=none", "--cgroup-manager=cgroupfs"]
        run("buildah", "build", "--tag=fix", ".")
        run(*podman, "create", "--name=one", "--network=none", "--env-file=variables", "fix", "x")
        pairs = json.loads(run(*podman, "inspect", "one"))[0]["Config"]["Env"]
    return dict(pair.split("=", 1) for pair in pairs)


def _environments(command, folder, before):
    environment = {"PATH": os.defpath, "HOME": str(folder), "LANG": "C.UTF-8", **before}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert not (folder / "pwned").exists()
    return [
        dict(pair.split("=", 1) for pair in part.split("\0") if pair)
        for part in os.fsdecode(done.stdout).split(_MARK)
    ]
