"""The sample logs, and a way to explain bytes as the command does."""

import csv
import io
from pathlib import Path

from ucxdiag.explain import LogReader
from ucxdiag.render.diagnosis import build_explanation_page
from ucxdiag.render.terminal import render_page_as_text

LOGS = Path(__file__).parent / "logs"
with (LOGS / "index.tsv").open() as index:
    SAMPLES = {row["file"]: row for row in csv.DictReader(index, delimiter="\t")}


def sample(name):
    return (LOGS / name).read_text()


def crash(reason, *frames):
    """Return UCX's report of a segmentation fault, with these frames below its handler."""
    frames = ("/opt/ucx/lib/libucs.so.0(ucs_handle_error+0x1f)", *frames)
    stack = "".join(f" {n}  {frame} [0x7f0012345{n}00]\n" for n, frame in enumerate(frames))
    return f"[n1:7:0:9] Caught signal 11 (Segmentation fault: {reason})\n{stack}"


def explain(data):
    reader = LogReader()
    stream = io.BytesIO(data if isinstance(data, bytes) else data.encode())
    reader.read(io.BufferedReader(stream), "job.log")
    return reader.explain().findings


def cause(text):
    return explain(text)[0].id


def answer(data):
    return [(finding.id, finding.severity, finding.confidence) for finding in explain(data)]


def line_numbers(finding):
    return [int(item.split(":")[1]) for item in finding.evidence]


def screen_for(findings):
    """Return what `explain` prints for these findings."""
    return render_page_as_text(build_explanation_page(findings, ["job.log"]), colour=False)
