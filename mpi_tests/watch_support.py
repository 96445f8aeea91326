"""Building the programs that `watch`, the guard and `try` are tested on."""

import json
import shutil

import pytest
from matrix_support import MPIEXEC, PROGRAMS
from rig.cache import build_once, digest

SCENES = PROGRAMS / "scenes.c"


def line_of(word, source=SCENES):
    """Return `file:line` for the line whose comment is this word."""
    lines = source.read_text().splitlines()
    (number,) = (at for at, text in enumerate(lines, 1) if text.endswith(f"/* {word} */"))
    return f"{source.name}:{number}"


def build_ucp_program(stack, name, source, folder, *flags):
    """Compile a program that calls UCP itself, against this stack's UCX, to a.out in `folder`."""
    prefix = stack.ucx_prefix(name)
    options = [f"-I{prefix}/include", f"-L{prefix}/lib", "-lucp", "-lucs", "-lcuda"]
    built = stack(name, "cc", "-g", *flags, source, *options, cwd=folder)
    assert built.returncode == 0, built.stderr


@pytest.fixture
def scene(stack, tmp_path, run_folder):
    """`scene(stack_name, which)` builds programs/scenes.c, and returns the command for a scene."""

    def build(name, which, *flags, launcher=MPIEXEC, source=SCENES):
        def compile_into(folder):
            folder.mkdir()
            options = ["-o", folder / "scenes", "-lcuda", "-pthread", *(flags or ["-g"])]
            built = stack(name, "mpicc", source, *options)
            assert built.returncode == 0, built.stderr

        key = digest(name, str(source), *map(str, flags))
        shared = build_once(run_folder / f"scenes-{key}", compile_into)
        # With a copy of its own, a test can tell its processes from those of other tests.
        return [*launcher, str(shutil.copy(shared / "scenes", tmp_path)), which]

    return build


@pytest.fixture
def watch(stack, tmp_path):
    """`watch(stack_name, *command)` returns watch's JSON, plus `exit`, `ids` and `process`."""

    def run(name, *command, env=None, options=(), runner=None):
        words = ["ucxdiag", "watch", "--json", "watch.json", *options, "--", *command]
        how = {"env": env, "cwd": tmp_path}
        done = runner(*words, **how) if runner else stack(name, *words, **how)
        assert (tmp_path / "watch.json").exists(), done.stderr
        result = json.loads((tmp_path / "watch.json").read_text())
        ids = [finding["id"] for finding in result["findings"]]
        return result | {"exit": done.returncode, "ids": ids, "process": done}

    return run


def places(result):
    """Return the rank and the line of use of each buffer that a result names, sorted."""
    return sorted((buffer["rank"], buffer["used_at"][0]) for buffer in result["buffers"])


def on_both_ranks(*lines):
    """Return what `places` gives where ranks 0 and 1 both name these lines."""
    return sorted((rank, line) for rank in (0, 1) for line in lines)
