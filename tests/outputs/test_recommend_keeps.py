"""`recommend` gives all that a site needs, and never empties a module that is still at work."""

import pytest
from made_up import NO_CACHE, cell, report, with_fix
from test_recommend_snippets import code_lines

from ucxdiag.cli.recommend import FORMATS
from ucxdiag.model.report import Guard
from ucxdiag.model.settings import Workaround
from ucxdiag.model.stack import Setting

REPAIR = {"UCX_TLS": "sm,self,cuda_copy,cuda_ipc", "OMPI_MCA_coll_ucc_enable": "0"}
CANNOT_UNSET = ("ucx-conf", "dockerfile", "env-file", "kubernetes")


def having(variables, made=None, **standings):
    """A report of a run that had these variables, and judged some of them."""
    made = made or report(cell("driver"))
    made.variables = {name: value for name, value in variables.items() if value is not None}
    made.stack.ucx.settings = [
        Setting(name=name, value=value, source="environment")
        for name, value in made.variables.items()
        if name.startswith("UCX_")
    ]
    made.workarounds = [
        Workaround(
            name=name, value=variables[name], source="environment", standing=standing, reason=""
        )
        for name, standing in standings.items()
    ]
    return made


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("change", [NO_CACHE, REPAIR, {"UCX_A": None, "UCX_B": None, **NO_CACHE}])
def test_a_module_that_made_the_run_pass_is_written_again(name, change, cli, tmp_path):
    if name in CANNOT_UNSET:
        change = {variable: value for variable, value in change.items() if value}
    module = tmp_path / "module"
    cli("recommend", with_fix(change), "-f", name, "-o", module)
    first = code_lines(module.read_text())
    assert cli("recommend", having(change), "-f", name, "-o", module).status == 0
    assert sorted(code_lines(module.read_text())) == sorted(first) != []


@pytest.mark.parametrize(
    ("variables", "standings", "lines"),
    [
        (NO_CACHE, {}, ["export UCX_MEMTYPE_CACHE=n"]),
        (NO_CACHE, {"UCX_MEMTYPE_CACHE": "needed"}, ["export UCX_MEMTYPE_CACHE=n"]),
        (NO_CACHE, {"UCX_MEMTYPE_CACHE": "obsolete"}, []),
        (
            {"UCX_RNDV_SCHEME": "put_zcopy"},
            {"UCX_RNDV_SCHEME": "needed"},
            ["export UCX_RNDV_SCHEME=put_zcopy"],
        ),
        ({"UCX_NET_DEVICES": "eth0", "UCX_MEMTYPE_CACHE": "y"}, {}, []),
    ],
)
def test_without_a_file_the_runs_needed_settings_and_known_cures_are_kept(
    variables, standings, lines, cli
):
    assert code_lines(cli("recommend", having(variables, **standings)).out) == lines


def test_a_new_fix_is_added_to_what_is_kept_and_overrides_it(cli, tmp_path):
    module = tmp_path / "module"
    module.write_text("export UCX_TLS=tcp\nexport UCX_MEMTYPE_CACHE=n\n")
    made = having(
        {"UCX_TLS": "tcp", **NO_CACHE}, with_fix({"UCX_TLS": "tcp,cuda"}), UCX_TLS="harmful"
    )
    cli("recommend", made, "-o", module)
    assert code_lines(module.read_text()) == [
        "export UCX_TLS=tcp,cuda",
        "export UCX_MEMTYPE_CACHE=n",
    ]


@pytest.mark.parametrize("made", [having(NO_CACHE, UCX_MEMTYPE_CACHE="obsolete"), having({})])
def test_a_cure_that_the_run_did_without_leaves_the_module(made, cli, tmp_path):
    module = tmp_path / "module"
    module.write_text("export UCX_MEMTYPE_CACHE=n\n")
    cli("recommend", made, "-o", module)
    assert code_lines(module.read_text()) == []


def test_a_guard_that_the_run_had_stays(cli):
    made = report(
        cell("driver"), guard=Guard(outcome="in-use", summary="", paths=["/opt/guard.so"])
    )
    assert "LD_PRELOAD=/opt/guard.so" in cli("recommend", made).out


@pytest.mark.parametrize(
    "made",
    [
        report(status="unknown", complete=False),
        report(cell("host"), cell("driver", "skipped"), status="unknown"),
        report(cell("driver", "error", stage="init"), status="unknown"),
        report(cell("driver"), complete=False),
    ],
)
def test_a_run_without_a_result_leaves_the_module_alone(made, cli, tmp_path):
    module = tmp_path / "modules/fix"
    module.parent.mkdir()
    module.write_text("export UCX_MEMTYPE_CACHE=n\n")
    refusal = cli("recommend", made, "-o", module)
    assert refusal.status == 3 and "nothing was written" in refusal.err
    assert [one.read_text() for one in module.parent.iterdir()] == ["export UCX_MEMTYPE_CACHE=n\n"]


def test_a_run_that_tested_nothing_prints_no_snippet(cli):
    assert cli("recommend", report(status="unknown", complete=False))[:2] == (3, "")


@pytest.mark.parametrize(("value", "is_kept"), [("False", True), ("True", False)])
def test_pytorchs_cure_is_kept_with_no_file_to_replace(value, is_kept, cli):
    made = having({"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{value}"})
    assert ("export PYTORCH_CUDA_ALLOC_CONF=" in cli("recommend", made).out) == is_kept
