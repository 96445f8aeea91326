"""Every command of the tutorial and the how-tos, typed into one shell in the order of its page.

A command must exit with 0, unless it is the last of a block under a comment such as
`<!-- exits with 2 -->`. Each line of a `text` block must be in the output of the block before it.
"""

import json
import re
import subprocess
from typing import NamedTuple

import pytest
from matrix_support import NEW
from rig.cache import CHECKOUT, require
from rig.namespaces import enter_private_network
from rig.runner import environment_with, finish

LMOD = "/usr/share/lmod/lmod/init/bash"
BLOCK = re.compile(r"(?:<!-- exits with ([\d or]+) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)
END = "end of command, status "


class Step(NamedTuple):
    command: str
    statuses: list[str]
    shown: list[str]


def read_steps(page):
    steps = []
    for statuses, language, text in BLOCK.findall((CHECKOUT / "docs" / page).read_text()):
        if language == "text":
            steps[-1].shown.extend(line for line in text.splitlines() if line != "...")
        else:
            assert language == "sh"
            *first, last = text.splitlines()
            steps += [Step(command, ["0"], []) for command in first]
            steps.append(Step(last, (statuses or "0").split(" or "), []))
    return steps


def follow(page, start_shell, folder, preamble=""):
    """Type a page's commands into a shell, and check their statuses and their output."""
    steps = read_steps(page)
    for name in ("examples", "scripts"):
        (folder / name).symlink_to(CHECKOUT / name)
    lines = ["exec 2>&1", f"export XDG_STATE_HOME={folder}/state", preamble]
    for step in steps:
        # Only a new shell may read the commands that follow. mpiexec would swallow them.
        is_shell = step.command.endswith(" bash")
        lines += [step.command if is_shell else f"{{ {step.command}\n}} </dev/null"]
        lines += [f"echo {END}$?"]
    (folder / "typed").write_text("\n".join(lines) + "\n")
    with (folder / "typed").open() as typed:
        transcript = finish(start_shell("bash", stdin=typed, cwd=folder), 900).stdout
    results = re.findall(rf"(.*?){END}(\d+)\n", transcript, re.DOTALL)
    assert len(results) == len(steps) > 0, transcript
    for step, (output, status) in zip(steps, results, strict=True):
        assert status in step.statuses, f"{step.command}\n{output}"
        for line in step.shown:
            assert " ".join(line.split()) in " ".join(output.split()), output


def test_the_tutorial(stack, tmp_path):
    stack.prepare("pip")

    def start_plain_shell(*command, **options):
        pipes = {"stdout": subprocess.PIPE, "text": True, "preexec_fn": enter_private_network}
        return subprocess.Popen(command, env=environment_with(), **pipes, **options)

    follow("tutorial.md", start_plain_shell, tmp_path)


@pytest.mark.parametrize(
    ("page", "name"),
    [
        ("watch.md", NEW),
        ("explain.md", NEW),
        pytest.param("containers.md", "nixl", marks=pytest.mark.alone),
    ],
)
def test_a_how_to(stack, page, name, tmp_path):
    follow(page, lambda *command, **options: stack.popen(name, *command, **options), tmp_path)


@pytest.mark.alone
def test_the_admins_how_to(stack, slurm, tmp_path):
    require(LMOD.replace("init/bash", "libexec/lmod"), "to load modules (Debian: lmod)")
    modules = tmp_path / "site-modules"
    (modules / "ucx").mkdir(parents=True)
    for release in ("1.18", "1.22"):
        prefix = stack.ucx_prefix(f"ompi4-ucx{release}")
        (modules / f"ucx/{release}.lua").write_text(
            f'prepend_path("PATH", "{prefix}/bin")\n'
            f'prepend_path("LD_LIBRARY_PATH", "{prefix}/lib")\n'
        )
    preamble = f". {LMOD}; export MODULEPATH={modules} LMOD_IGNORE_CACHE=1"
    follow("upgrade.md", slurm(2, NEW).popen, tmp_path, preamble)
    assert "UCX 1.18" in stack(NEW, "ucxdiag", "report", tmp_path / "old.json").stdout
    # The emulator's bandwidth is that of memmove, which drifts by half on a shared machine.
    compared = json.loads((tmp_path / "nightly.json").read_text())["baseline"]["summary"]
    assert compared.startswith(("Nothing newly fails, and nothing", "The bandwidth fell"))
