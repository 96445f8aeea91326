import pytest
from log_samples import SAMPLES, explain, line_numbers, sample, screen_for

from ucxdiag.findings.catalogue import GROUPS


@pytest.mark.parametrize("name", SAMPLES)
def test_the_cause_comes_first_with_its_next_step(name):
    best = explain(sample(name))[0]
    assert best.id in SAMPLES[name]["finding"].split("|")
    phrases = SAMPLES[name]["must_mention"].split("|")
    assert phrases == ["-"] or any(phrase in best.summary + best.next_step for phrase in phrases)


@pytest.mark.parametrize("name", SAMPLES)
def test_evidence_quotes_the_lines_that_it_names(name):
    lines = sample(name).split("\n")
    best = explain(sample(name))[0]
    assert best.evidence or best.id == "no-fault"
    for number, item in zip(line_numbers(best), best.evidence, strict=True):
        assert item.startswith("job.log:")
        assert item.split(": ", 1)[1][:60] in " ".join(lines[number - 1].split())


@pytest.mark.parametrize("name", SAMPLES)
def test_the_screen_fits_a_terminal(name):
    assert len(screen_for(explain(sample(name))).splitlines()) <= 30


def test_every_known_fault_has_a_sample():
    # The later groups hold verdicts, and what only other commands can find.
    known = {entry.id for group in GROUPS[:5] for entry in group.entries}
    assert len(known) == 45
    assert known <= {row["finding"] for row in SAMPLES.values()}


@pytest.mark.parametrize(
    ("name", "cause", "ucx_at_fault"),
    [
        ("julia-readonly-memory.log", "memtype-misdetect", True),
        ("dask-worker-restart.log", "pool-oom", False),
        ("segv-after-results.log", "exit-order-crash", False),
        ("mxnet-engine-at-exit.log", "exit-order-crash", False),
        ("hugectr-then-cudf.log", "exit-order-crash", False),
    ],
)
def test_the_five_stories_blame_the_right_layer(name, cause, ucx_at_fault):
    best = explain(sample(name))[0]
    assert (best.id, best.layer == "UCX") == (cause, ucx_at_fault)
    assert ("not UCX" in " ".join(screen_for([best]).split())) != ucx_at_fault
