"""JUnit, Prometheus and Markdown, each read back by a parser that is not ours."""

import pytest
from hypothesis import example, given
from junitparser import JUnitXml
from made_up import RELOC, awkward, cell, examples, report, saying, with_fix
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from ucxdiag.render.junit import render_report_as_junit
from ucxdiag.render.markdown import render_report_as_markdown
from ucxdiag.render.prometheus import render_report_as_prometheus
from ucxdiag.text import printable

KNOWN = cell("pitched", "segfault")
MIXED = report(
    cell("driver"),
    cell("vmm", "segfault", log="in memcpy"),
    cell("cupy", "skipped", reason="No CuPy."),
    cell("driver", "segfault", RELOC),
    KNOWN,
    known_failures={KNOWN.id: "Unused here"},
)
NOT_GREEN = [
    report(cell("driver"), complete=False),
    report(cell("host"), cell("driver", "skipped"), status="unknown"),
    report(cell("driver"), status="critical"),
    report(status="unknown"),
]


def junit(made):
    return JUnitXml.fromstring(render_report_as_junit(made).encode())


def samples(made):
    families = text_string_to_metric_families(render_report_as_prometheus(made))
    found = [sample for family in families for sample in family.samples]
    assert all(sample.timestamp is None for sample in found)
    by_series = {
        (one.name.removeprefix("ucxdiag_"), *one.labels.values()): one.value for one in found
    }
    assert len(by_series) == len(found)
    return by_series


def markdown_tokens(made):
    blocks = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse(render_report_as_markdown(made))
    )
    return [token for block in blocks for token in [block, *(block.children or [])]]


def test_junit_fails_only_for_the_sites_own_failures():
    xml = junit(MIXED)
    results = {case.name: case.result for suite in xml for case in suite}
    kinds = [[type(one).__name__ for one in results[made.id]] for made in MIXED.cells]
    assert kinds == [[], ["Failure"], ["Skipped"], ["Skipped"], ["Skipped"]]
    assert (xml.tests, xml.failures, xml.errors, xml.skipped) == (5, 1, 0, 3)
    assert "in memcpy" in results[MIXED.cells[1].id][0].text
    assert results[MIXED.cells[2].id][0].message == "No CuPy."


@pytest.mark.parametrize("made", NOT_GREEN)
def test_a_run_without_a_clean_result_is_never_green(made):
    xml = junit(made)
    assert xml.failures + xml.errors == 1
    assert samples(made)["status",] >= 2


def test_prometheus_counts_by_outcome():
    found = samples(MIXED)
    assert found["status",] == 2
    assert found["last_run_timestamp_seconds",] == 1767323045
    assert (found["site_failures", "critical"], found["site_failures", "warning"]) == (1, 0)
    assert found["cells", "site", "mpi", "segfault"] == 2
    assert found["cells", "other", "mpi", "segfault"] == 1
    assert found["cells", "site", "mpi", "hang"] == 0


def test_a_crashing_control_leaves_monitoring_green():
    made = report(cell("driver"), cell("driver", "segfault", RELOC))
    assert (junit(made).failures, junit(made).errors, samples(made)["status",]) == (0, 0, 0)


@pytest.mark.parametrize("name", ["text", "markdown", "html", "junit"])
def test_labels_are_shown_where_they_apply_and_only_there(name, cli):
    labelled = cli("report", with_fix(emulated=True, complete=False), "-f", name).words
    assert "(emulated GPU, incomplete)" in labelled
    plain = cli("report", with_fix(), "-f", name).words
    assert "emulated GPU" not in plain
    assert "incomplete" not in plain


def test_prometheus_has_the_labels_as_gauges():
    found = samples(with_fix(emulated=True, complete=False))
    assert (found["emulated",], found["complete",]) == (1, 0)


def test_markdown_has_the_grid_as_a_table_and_then_the_fix():
    tokens = markdown_tokens(with_fix())
    kinds = [token.type for token in tokens]
    assert tokens[kinds.index("fence")].content == "export UCX_MEMTYPE_CACHE=n\n"
    table = tokens[kinds.index("table_open") : kinds.index("table_close")]
    assert kinds.index("table_open") < kinds.index("fence")
    texts = [token.content for token in table if token.type == "text" and token.content]
    assert texts == [
        "GPU memory from",
        "as set",
        "driver (cudaMalloc)",
        "ok",
        "driver-dlsym (Julia, nvcc)",
        "CRASH",
    ]


@examples(80)
@given(awkward.map(lambda text: f"{text}x"))
@example("1. ![a](http://b) <img src=c> &amp; **d** _e_ ~~f~~ a|b ```")
@example("\0\ufffe\udc80]]>x")
def test_text_stays_text(text):
    made = saying(text)
    failure = next(case.result[0] for suite in junit(made) for case in suite if case.result)
    assert failure.message == f"segfault: {printable(text)}"

    versions = next(series for series in samples(made) if series[0] == "info")
    assert versions[1] == "\n".join(map(printable, text.split("\n")))

    tokens = markdown_tokens(made)
    assert [token.type for token in tokens] == [
        token.type for token in markdown_tokens(saying("x"))
    ]
    texts = [token.content for token in tokens if token.type == "text"]
    assert texts[texts.index("Summary") + 1] == printable(text).strip()
