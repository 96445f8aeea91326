"""Colours for a terminal."""

#: ANSI codes, by status or tone.
_STYLES = {
    "ok": "1;32",
    "warning": "1;33",
    "critical": "1;31",
    "unknown": "1;35",
    "title": "1",
    "pass": "32",
    "fail": "1;31",
    "aside": "33",
    "untested": "2",
    "figure": "0",
}


def paint(text: str, style: str, colour: bool) -> str:
    """Return the text in the colour of a status or a tone, or as it is without `colour`."""
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour and style and text else text
