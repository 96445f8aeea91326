import pytest

from ucxdiag.text import format_hosts, format_size, printable, quote_value, signal_name, wrap


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n\x1b[2J", "a\\n\\x1b[2J"),
        ("\u202e\u200b\udce9", "\\u202e\\u200b\\udce9"),
        ("Prüfung\u00a0\u3000😀", "Prüfung\u00a0\u3000😀"),
    ],
)
def test_only_what_could_mislead_is_escaped(text, expected):
    assert printable(text) == expected


def test_a_long_word_stays_whole_unless_told():
    assert wrap("see /a/long-path", "- ", "  ", width=10) == ["- see", "  /a/long-path"]
    assert wrap("abcdef", width=4, break_words=True) == ["abcd", "ef"]


def test_a_command_can_be_kept_on_one_line():
    assert wrap("run `a b c`\0", width=8, keep_commands=True) == ["run", "`a b c`\\x00"]


def test_phrases():
    assert format_hosts(["n1", "n2"]) == "n[1-2]"
    assert format_hosts(["n1", "n2", "n4"]) == "n[1-2,4] (3 hosts)"
    assert [format_size(size) for size in (0, 1025, 1 << 21)] == ["0 B", "1025 B", "2 MiB"]
    assert [signal_name(11), signal_name(99)] == ["SIGSEGV", "signal 99"]
    assert len(quote_value("x" * 999)) < 80
