"""Open MPI tags each piece that a rank writes, so tags and other ranks land inside lines."""

import pytest
from log_samples import cause, explain

from ucxdiag.explain.lines import clean_lines

TIME = "Tue Mar  5 08:12:40 2024"
TAGS = {
    "4-tag": "[1,{}]<stderr>:",
    "4-time": TIME + "<stderr>:",
    "4-both": TIME + "[1,{}]<stderr>:",
    "5-tag": "[1,{}]<stderr>: ",
    "5-full-tag": "[prterun-n1-77@1,{}]<stderr>: ",
    "5-detailed-tag": "[prterun-n1-77@1,{0}][n1:7{0}]<stderr>: ",
    "5-time": f"[{TIME}]<stderr>: ",
    "5-both": f"[{TIME}][1,{{}}]<stderr>: ",
}
#: How rank 0's frame (a, then b) and rank 1's (c, then d) reach the launcher.
ORDERS = {
    "split": "{0}{a}{0}{b}\n",
    "line-between": "{0}{a}{1}step 3\n{0}{b}\n",
    "frame-between": "{0}{a}{1}{c}{d}\n{0}{b}\n",
    "both-split": "{0}{a}{1}{c}{0}{b}\n{1}{d}\n",
    "notice-between": "{0}{a}" + "-" * 74 + "\n{0}{b}\n",
}
REPORT = [
    "[1700000000.000001] [n1:70:0] ucp_context.c:1492 UCX  WARN  transport 'cuda' is not available",
    "[n1:70] Signal: Segmentation fault (11)",
    "[n1:70] Signal code: Invalid permissions (2)",
    "[n1:70] Failing at address: 0x200000000000",
]
FRAMES = [
    "/lib/libc.so.6(+0x3c050)[0x7f448125b050]",
    "/lib/libc.so.6(+0x1521e2)[0x7f44813711e2]",
    "/x/libuct.so.0(uct_mm_ep_am_short+0xd5)[0x7f447eba17b5]",
]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("tag", TAGS)
def test_a_frame_in_two_pieces_counts(tag, order):
    tags = TAGS[tag].format(0), TAGS[tag].format(1)
    log = "".join(f"{tags[0]}{line}\n" for line in REPORT)
    for n, frame in enumerate(FRAMES):
        other = {"c": f"[n1:71] [ {n}] ", "d": "./app(wait+0x10)[0x401000]"}
        log += ORDERS[order].format(*tags, a=f"[n1:70] [ {n}] ", b=frame, **other)
    log += f"{tags[0]}[n1:70] [ 3] /x/mca_pml_ucx.so(mca_pml_ucx_send+0x101)[0x7f447ed60b11]\n"
    best = explain(log)[0]
    assert best.id == "ucx-no-cuda"
    number = log[: log.index(FRAMES[2])].count("\n") + 1
    assert f"job.log:{number}: [n1:70] [ 2] {FRAMES[2]}" in best.evidence


@pytest.mark.parametrize("tag", ["4-tag", "5-both"])
def test_a_message_cut_inside_a_word_is_rejoined(tag):
    first, second = TAGS[tag].format(0), TAGS[tag].format(1)
    log = f"{first}GTL library is not lin{second}step 3\n{first}ked\n"
    assert cause(log) == "cray-gtl-not-linked"


def test_a_piece_that_is_never_finished_keeps_its_place():
    log = b"[1,0]<stdout>:working[1,0]<stderr>:oops\n[1,1]<stdout>:done\n"
    lines = [(line.number, line.rank, line.text) for line in clean_lines(log, "job.log", 1)]
    assert lines == [(1, "1,0", "working"), (1, "1,0", "oops"), (2, "1,1", "done")]
