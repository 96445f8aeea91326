import ast
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import consumers
import pytest
import yaml
from hypothesis import assume, example, given
from hypothesis import strategies as st
from made_up import NO_CACHE, awkward, cell, examples, report, with_fix

from ucxdiag.cli import recommend
from ucxdiag.errors import UserError
from ucxdiag.model.report import Guard
from ucxdiag.model.settings import Recommendation
from ucxdiag.model.stack import Setting
from ucxdiag.native import library_path
from ucxdiag.render.snippet_formats import FORMATS
from ucxdiag.render.snippets import render_snippet

CHANGE = {**NO_CACHE, "UCX_TLS": "^cuda_ipc,gdr_copy", "UCX_MEM_EVENTS": None}
BEFORE = {"UCX_TLS": "user", "UCX_MEM_EVENTS": "no"}


def from_easybuild(text, folder, before):
    names = {
        line.targets[0].id: ast.literal_eval(line.value) for line in ast.parse(text.encode()).body
    }
    # The footer is Lua, which EasyBuild copies into the module as it is.
    left = (
        CONSUMERS["lmod"](names["modluafooter"], folder, before)
        if "modluafooter" in names
        else before
    )
    return {**left, **names.get("modextravars", {})}


def from_spack(text, folder, before):
    modules = yaml.safe_load(text)["modules"]
    if not modules:
        return before
    assert modules["default"]["lmod"] == modules["default"]["tcl"]
    edits = modules["default"]["lmod"]["ucx"]["environment"]
    left = {name: value for name, value in before.items() if name not in edits.get("unset", [])}
    return {**left, **edits.get("set", {})}


def loaded_by(program, file_name):
    return lambda *arguments: consumers.load_and_unload(program(), file_name, *arguments)[0]


#: By format, and after a space by program where a format has several.
CONSUMERS = {
    "sh bash": lambda *arguments: consumers.source("bash", *arguments),
    "sh dash": lambda *arguments: consumers.source("dash", *arguments),
    "csh": lambda *arguments: consumers.source("tcsh", *arguments),
    "lmod": loaded_by(consumers.lmod, "1.lua"),
    "tcl modules": loaded_by(consumers.environment_modules, "1"),
    "tcl lmod": loaded_by(consumers.lmod, "1"),
    "easybuild": from_easybuild,
    "spack": from_spack,
}


def from_kubernetes(text, folder):
    def expanded(value):
        assert "$(" not in value.replace("$$", "")
        return value.replace("$$", "$")

    return {one["name"]: expanded(one["value"]) for one in yaml.safe_load(text)["env"]}


CONTAINERS = {
    "dockerfile": lambda text, folder: consumers.in_container(folder, dockerfile=text),
    "env-file": lambda text, folder: consumers.in_container(folder, env_file=text),
    "kubernetes": from_kubernetes,
}


def ucx_part(environment):
    return {name: value for name, value in environment.items() if name.startswith("UCX_")}


def code_lines(text):
    return [line for line in text.splitlines() if not line.startswith(("#", "--"))]


def test_the_command_offers_every_format():
    assert tuple(FORMATS) == recommend.FORMATS


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_snippet_sets_and_unsets_in_its_consumer(consumer, cli, tmp_path):
    result = cli("recommend", with_fix(CHANGE), "--format", consumer.split()[0].upper())
    assert (result.status, result.err) == (0, "")
    after = CONSUMERS[consumer](result.out, tmp_path, BEFORE)
    assert ucx_part(after) == {**NO_CACHE, "UCX_TLS": "^cuda_ipc,gdr_copy"}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_snippet_without_a_fix_is_valid_and_changes_nothing(consumer, tmp_path):
    text = render_snippet(with_fix(recommendation=None), consumer.split()[0])
    assert ucx_part(CONSUMERS[consumer](text, tmp_path, BEFORE)) == BEFORE


@pytest.mark.parametrize("consumer", CONSUMERS)
@examples(20)
@given(value=awkward, reason=awkward)
@example(value="a'b!c\\ $(touch pwned) `touch pwned`", reason="ends in \\")
@example(value='}{ [exec touch pwned] "\\', reason="two\ntouch pwned\nlines")
@example(value="it's (a) <b> & #c: no", reason="coding: rot13")
def test_values_and_reasons_stay_text(consumer, value, reason):
    try:
        text = render_snippet(with_fix({"UCX_X": value}, reason=reason), consumer.split()[0])
    except UserError:
        assert not consumer.startswith("sh")
        assume(False)
    assert "\x1b" not in text
    with tempfile.TemporaryDirectory() as folder:
        assert ucx_part(CONSUMERS[consumer](text, Path(folder), {})) == {"UCX_X": value}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_gets_the_fix_and_the_user_is_told_what_to_unset(name, cli, tmp_path):
    result = cli("recommend", with_fix(CHANGE), "--format", name)
    after = CONTAINERS[name](result.out, tmp_path)
    assert ucx_part(after) == {**NO_CACHE, "UCX_TLS": "^cuda_ipc,gdr_copy"}
    assert "Remove UCX_MEM_EVENTS from the image" in result.err


@pytest.mark.parametrize("name", CONTAINERS)
@examples(3)
@given(values=st.lists(awkward, min_size=30, max_size=30), reason=awkward)
@example(values=["no", "1.0", "$(HOME) $$ ${A}", 'a"b\\', "a b#c", "é: [x]"], reason="ends in \\")
def test_values_stay_text_in_a_container(name, values, reason):
    change = {"UCX_X": "x"}
    for number, value in enumerate(values):
        with suppress(UserError):
            render_snippet(with_fix({"UCX_X": value}), name)
            change[f"UCX_X{number}"] = value
    with tempfile.TemporaryDirectory() as folder:
        after = CONTAINERS[name](
            render_snippet(with_fix(change, reason=reason), name), Path(folder)
        )
    assert ucx_part(after) == change


@pytest.mark.parametrize(
    ("name", "flags", "program", "unloaded"),
    [
        ("lmod", [], consumers.lmod, BEFORE),
        ("lmod", ["--setenv"], consumers.lmod, {}),
        ("tcl", [], consumers.environment_modules, {}),
        ("tcl", ["--pushenv"], consumers.environment_modules, {"UCX_TLS": "user"}),
    ],
)
def test_unloading_restores_what_pushenv_saved(name, flags, program, unloaded, cli, tmp_path):
    text = cli("recommend", with_fix(CHANGE), "--format", name, *flags).out
    file_name = "1.lua" if name == "lmod" else "1"
    _, after = consumers.load_and_unload(program(), file_name, text, tmp_path, BEFORE)
    assert ucx_part(after) == unloaded


@pytest.mark.parametrize("name", FORMATS)
def test_comments_give_the_stack_the_reasons_and_the_labels(name):
    words = " ".join(render_snippet(with_fix(emulated=True, complete=False), name).split())
    for part in ["UCX 1.22.0", "Open MPI 4.1.6", "cache misses", "emulated", "incomplete"]:
        assert part in words


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("made", "says"),
    [
        (report(cell("driver")), "Nothing to change"),
        (with_fix(recommendation=None), "nothing that was tried helps"),
        (with_fix(recommendation=Recommendation(set=NO_CACHE, verified=False)), "not verified"),
        (report(cell("driver"), complete=False), "run stopped"),
    ],
)
def test_without_a_verified_change_nothing_is_set(name, made, says, cli):
    result = cli("recommend", made, "-f", name)
    assert result.status == 0
    assert says in result.words
    assert "UCX_MEMTYPE_CACHE" not in result.out
    assert code_lines(result.out) in ([], ["modules: {}"], ["env: []"])
    assert (says in result.err) == (says != "Nothing to change")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("sh", {"A;touch pwned": "x"}, "not the name of a variable"),
        ("sh", {"A B": None}, "not the name of a variable"),
        ("sh", {"UCX_X": "a\0b"}, "cannot hold"),
        ("csh", {"UCX_X": "a\nb"}, r"'\n' at position 2"),
        ("ucx-conf", {"UCX_X": "x" * 200}, "197 bytes"),
        ("easybuild", {"UCX_X": "$HOME"}, "'$'"),
        ("spack", {"UCX_X": "{name}"}, "'{'"),
        ("env-file", {"UCX_X": "$HOME"}, "'$'"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(name, change, cause, cli, tmp_path):
    kept = tmp_path / "kept"
    kept.write_text("old")
    result = cli("recommend", with_fix(change), "-f", name, "-o", kept)
    assert (result.status, result.out, kept.read_text()) == (3, "", "old")
    assert cause in result.err
    assert "report1.json" in result.err


@pytest.mark.parametrize(
    ("name", "change", "source", "step"),
    [
        ("sh", {"UCX_TLS": None}, "/etc/ucx/ucx.conf", "Delete UCX_TLS from /etc/ucx/ucx.conf"),
        ("ucx-conf", {"UCX_TLS": None}, "environment", "Unset UCX_TLS where the site sets it"),
        ("ucx-conf", {"UCX_TLS": "all"}, "environment", "Remove UCX_TLS from the environment"),
        ("ucx-conf", {"OMPI_MCA_pml": "ucx"}, "environment", "Set OMPI_MCA_pml=ucx in the env"),
    ],
)
def test_what_a_snippet_cannot_do_is_left_as_a_step(name, change, source, step, cli):
    made = with_fix(change)
    made.stack.ucx.settings = [Setting(name="UCX_TLS", value="sm", source=source)]
    result = cli("recommend", made, "-f", name)
    assert f"TO DO: {step}" in result.words
    assert step in result.err


def test_a_ucx_that_reads_no_file_is_pointed_out(cli):
    assert (
        "does not read ucx.conf"
        in cli("recommend", with_fix(version="1.9.0"), "-f", "ucx-conf").err
    )
    assert cli("recommend", with_fix(version="1.12.1"), "-f", "ucx-conf").err == ""


def test_a_file_that_is_replaced_is_kept(cli, tmp_path):
    module, written = tmp_path / "1.lua", "-- by hand\n"
    module.write_text(written)
    assert "1.lua~" in cli("recommend", with_fix(), "-f", "lmod", "-o", module).err
    assert (tmp_path / "1.lua~").read_text() == written
    assert "UCX_MEMTYPE_CACHE" in module.read_text()

    # Neither the same snippet nor another pushes the original out.
    for name in ("lmod", "tcl", "sh"):
        assert cli("recommend", with_fix(), "-f", name, "-o", module).status == 0
    assert written in [one.read_text() for one in tmp_path.glob("1.lua*~")]


GUARD = "/opt/a'b/libguard.abi3.so"


def with_guard(path=GUARD, **besides):
    fix = Recommendation(set=besides, verified=True)
    made = with_fix(NO_CACHE)
    made.guard = Guard(outcome="proved", summary="", paths=[path], fix=fix)
    return made


@pytest.mark.parametrize("own", [[], ["libm.so.6"]], ids=["alone", "with the site's own"])
@pytest.mark.parametrize("consumer", [one for one in CONSUMERS if one != "spack"])
def test_the_guard_goes_in_front_of_what_is_preloaded(consumer, own, tmp_path):
    library = shutil.copy(library_path("guard"), tmp_path / "lib'guard.so")
    text = render_snippet(with_guard(str(library), UCX_TLS="all"), consumer.split()[0], guard=True)
    after = CONSUMERS[consumer](text, tmp_path, {"LD_PRELOAD": own[0]} if own else {})
    assert after["LD_PRELOAD"].split(":") == [str(library), *own]
    assert ucx_part(after) == {"UCX_TLS": "all"} and "guard" not in after


def test_spack_prepends_the_guard():
    modules = yaml.safe_load(render_snippet(with_guard(), "spack", guard=True))["modules"]
    assert modules["default"]["tcl"]["ucx"]["environment"] == {
        "prepend_path": {"LD_PRELOAD": GUARD}
    }


def test_an_image_keeps_its_own_preload(tmp_path):
    text = render_snippet(with_guard(), "dockerfile", guard=True)
    assert CONTAINERS["dockerfile"](text, tmp_path)["LD_PRELOAD"] == GUARD
    both = CONTAINERS["dockerfile"](f"ENV LD_PRELOAD=own.so\n{text}", tmp_path)
    assert both["LD_PRELOAD"] == f"{GUARD}:own.so"


@pytest.mark.parametrize("name", ["env-file", "kubernetes"])
def test_a_format_that_cannot_prepend_says_so(name, cli, tmp_path):
    done = cli("recommend", with_guard("/guard.so"), "--guard", "-f", name)
    assert CONTAINERS[name](done.out, tmp_path)["LD_PRELOAD"] == "/guard.so"
    assert "replaces the image's LD_PRELOAD" in done.err


@pytest.mark.parametrize(
    ("made", "name", "words"),
    [
        (with_guard(), "ucx-conf", "cannot preload"),
        (with_guard("/a b/guard.so"), "sh", "LD_PRELOAD cannot hold"),
        (with_guard("guard.so"), "sh", "LD_PRELOAD cannot hold"),
        (with_guard(), "env-file", "guard.paths: format env-file cannot hold"),
        (with_fix(NO_CACHE), "sh", "run `ucxdiag matrix --guard`"),
    ],
)
def test_the_guard_is_refused_where_it_is_unproved_or_cannot_be_written(made, name, words, cli):
    done = cli("recommend", made, "--guard", "-f", name)
    assert (done.status, done.out) == (3, "") and words in done.err


def test_the_guard_is_written_only_on_request():
    assert code_lines(render_snippet(with_guard(), "sh")) == ["export UCX_MEMTYPE_CACHE=n"]
