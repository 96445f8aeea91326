"""A whole upgrade, as an admin goes through it."""

import json

from matrix_support import NEW, OLD
from rig.cache import require
from support import verdict_line

LMOD = "/usr/share/lmod/lmod/libexec/lmod"
MATRIX = "mpiexec -n 2 ucxdiag matrix --preset quick --transport mpi --operation send"
MATRIX += " --allocator driver --allocator driver-dlsym"


def test_baseline_module_upgrade_and_diff(stack, tmp_path):
    require(LMOD, "to load the module (Debian: lmod)")
    (tmp_path / "modules/ucx-fix").mkdir(parents=True)

    def shell(name, script, status):
        variables = {"MODULEPATH": tmp_path / "modules", "LMOD_IGNORE_CACHE": "1"}
        done = stack(name, "bash", "-ec", script, cwd=tmp_path, env=variables)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    printed = shell(OLD, f"{MATRIX} --verbose --json baseline.json", 2)
    assert printed.startswith(shell(OLD, "ucxdiag report baseline.json", 0))

    shell(OLD, "ucxdiag recommend baseline.json --format lmod -o modules/ucx-fix/1.lua", 0)
    load = f'eval "$({LMOD} bash load ucx-fix)"'
    assert verdict_line(shell(OLD, f"{load}; {MATRIX} --json fixed.json", 0)).startswith("OK: go")
    # The module that is written from a passing run must still hold the fix.
    shell(OLD, "ucxdiag recommend fixed.json --format lmod -o modules/ucx-fix/1.lua", 0)
    assert shell(OLD, f"{load}; printenv UCX_MEMTYPE_CACHE", 0) == "n\n"

    shell(NEW, f"{MATRIX} --json upgraded.json", 0)
    forward = json.loads(shell(NEW, "ucxdiag diff baseline.json upgraded.json --format json", 0))
    assert forward["fixed"] == [
        f"mpi/driver-dlsym/after-traffic/send/{column}" for column in ("site", "bare")
    ]
    assert {"name": "UCX", "old": "1.9.0", "new": "1.22.0"} in forward["stack"]
    assert "driver-dlsym" in shell(NEW, "ucxdiag diff upgraded.json baseline.json", 2)
