import pytest

from ucxdiag.explain.frames import parse_frame
from ucxdiag.explain.lines import clean_lines


@pytest.mark.parametrize(
    "text",
    [
        " 4  /lib/libuct.so.0(uct_mm_ep_am_short+0x215) [0x7f231066dc55]",
        "[n1:00664] [ 2] /lib/libuct.so.0(uct_mm_ep_am_short+0x215)[0x7f231066dc55]",
        "(Worker pid=12, ip=127.0.0.1)  4  libuct.so.0(uct_mm_ep_am_short+0x2) [0x7f23]",
        "  [bt] (2) /lib/libuct.so.0(uct_mm_ep_am_short+0x215) [0x7f231066dc55]",
        " 1 0x00000000000220be uct_mm_ep_am_short()  ???:0",
        "#4  uct_mm_ep_am_short (tl_ep=<optimized out>, length=16) at sm/mm/base/mm_ep.c:337",
        "#4  0x00007f231066dc55 in uct_mm_ep_am_short () from /lib/libuct.so.0",
        "#1  0x5e589a in uct_mm_ep_am_short",
        "libuct.so.0.0.0    00007F231066DC55  uct_mm_ep_am_short    Unknown  Unknown",
        "# C  [libuct.so.0+0x1bc55]  uct_mm_ep_am_short+0x215",
        "    @     0x7f231066dc55 uct_mm_ep_am_short",
        "uct_mm_ep_am_short at /lib/libuct.so.0 (unknown line)",
        "    uct_mm_ep_am_short (libuct.so.0.0.0)",
        '  File "<unknown>", line 0, in uct_mm_ep_am_short',
        " 4  /lib/libuct.so.0(uct_mm_ep_am_short+0x21F) [0x7F231066DC55]",
    ],
)
def test_each_tools_way_of_printing_a_frame(text):
    (line,) = clean_lines(text.encode(), "job.log", 1)
    frame = parse_frame(line)
    assert (frame.function, frame.owner) == ("uct_mm_ep_am_short", "ucx")


@pytest.mark.parametrize("text", ["#1 best result so far", "loaded libuct.so.0 [0x559dee9132]"])
def test_prose_is_no_frame(text):
    (line,) = clean_lines(text.encode(), "job.log", 1)
    assert parse_frame(line) is None
