"""Building the programs that `watch`, the guard and `try` are tested on."""

import json
import shutil

import pytest
from matrix_support import MPIEXEC, PROGRAMS
from rig.cache import build_once, digest

SCENES = PROGRAMS / "scenes.c"


def line_of(word, source=SCENES):
    """`file:line` of the line whose comment is this word."""
    lines = source.read_text().splitlines()
    (number,) = (at for at, text in enumerate(lines, 1) if text.endswith(f"/* {word} */"))
    return f"{source.name}:{number}"


@pytest.fixture
def scene(stack, tmp_path, run_folder):
    """The command that plays a scene on a stack."""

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
    """The JSON of a watched run, with its process and the ids of its findings."""

    def run(name, *command, env=None, options=(), runner=None):
        words = ["ucxdiag", "watch", "--json", "watch.json", *options, "--", *command]
        how = {"env": env, "cwd": tmp_path}
        done = runner(*words, **how) if runner else stack(name, *words, **how)
        assert (tmp_path / "watch.json").exists(), done.stderr
        result = json.loads((tmp_path / "watch.json").read_text())
        ids = [one["id"] for one in result["findings"]]
        return result | {"exit": done.returncode, "ids": ids, "process": done}

    return run


def places(result):
    return sorted((one["rank"], one["used_at"][0]) for one in result["buffers"])


def on_both_ranks(*lines):
    return sorted((rank, line) for rank in (0, 1) for line in lines)
