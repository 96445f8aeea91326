"""The ucx-conf snippet, read by UCX itself."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from ucxdiag.errors import UserError
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Recommendation
from ucxdiag.render.snippets import render_snippet

#: UCX keeps this setting as a plain string, and does nothing with it unless it has mail to send.
STRING = "UCX_ERROR_MAIL_FOOTER"
text = st.text("a #;=:[]\"'\\$()\n\té😀", max_size=8)


def conf(values, reason=""):
    advice = Recommendation(set=values, verified=True, reasons=dict.fromkeys(values, reason))
    report = Report(status="critical", complete=True, emulated=False, recommendation=advice)
    return render_snippet(report, "ucx-conf")


def settings_with(prefix, content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ucx.conf").write_text(content, encoding="utf-8")
        environment = {"UCX_CONFIG_DIR": folder, "LD_LIBRARY_PATH": str(prefix / "lib")}
        printed = subprocess.check_output([prefix / "bin/ucx_info", "-c"], env=environment, cwd="/")
    lines = os.fsdecode(printed).split("\n")
    return dict(line.split("=", 1) for line in lines if line.startswith("UCX_"))


@pytest.mark.parametrize("name", ["ompi4-ucx1.12", "ompi4-ucx1.22"])
def test_ucx_takes_the_settings_even_after_a_section_for_another_cpu(name, stack):
    prefix = stack.ucx_prefix(name)
    values = {"UCX_MEMTYPE_CACHE": "n", "UCX_TLS": "sm,self,cuda_copy"}
    existing = "[Other]\nCPU model=Nonesuch\nUCX_RNDV_THRESH=1\n"
    assert not values.items() & settings_with(prefix, existing).items()
    assert values.items() <= settings_with(prefix, existing + conf(values)).items()


def test_ucx_1_9_ignores_the_file_as_the_snippet_warns(stack):
    found = settings_with(stack.ucx_prefix("ompi4-ucx1.9"), conf({"UCX_MEMTYPE_CACHE": "n"}))
    assert found["UCX_MEMTYPE_CACHE"] == "y"


def test_values_and_reasons_stay_text_in_ucx(stack):
    prefix = stack.ucx_prefix("ompi4-ucx1.22")

    @settings(max_examples=25, derandomize=True, deadline=None, database=None)
    @given(value=text, reason=text)
    @example(value="x" * (197 - len(f"{STRING}=")), reason="😀" * 49 + "UCX_TLS=self")
    @example(value='"a" # b;c', reason="\nUCX_TLS=self")
    def check(value, reason):
        try:
            content = conf({STRING: value}, reason)
        except UserError:
            assume(False)
        found = settings_with(prefix, content)
        # ucx_info prints at most 126 bytes of a value.
        assert (found[STRING], found["UCX_TLS"]) == (value[:126], "all")

    check()
