"""Messages that take several lines: UCX's protocol tables, Open MPI's help and parameters."""

import re

from ucxdiag.explain.events import Line

_ENDPOINT = re.compile(r"(?:self|intra-node|inter-node) cfg#")
_TITLE = re.compile(
    r"(?:remote memory|tagged message|active message|rendezvous data|atomic|flush|stream)\b.*"
)
_LAST_ROW = re.compile(r"\w+\.\.inf \|.*")
_PARAMETER = re.compile(r'MCA [\w ]+: (?:parameter|informational|performance) "')
_RULE = "-" * 74
_LONGEST_HELP = 40


class Tables:
    def __init__(self) -> None:
        self._endpoint = self._title = ""

    def with_title(self, text: str) -> str:
        """The row for the largest messages means nothing without the lines above it."""
        if "|" not in text:
            return text
        if row := _LAST_ROW.search(text):
            return f"{self._endpoint} {self._title} {row[0]}"
        if endpoint := _ENDPOINT.search(text):
            self._endpoint = f"ucx {endpoint[0]}"
        if title := _TITLE.search(text):
            self._title = title[0]
        return text


class Parameters:
    """`ompi_info --all` follows each with a line of prose, often about what can go wrong."""

    def __init__(self) -> None:
        self._prose: tuple[str, int] | None = None

    def describes(self, line: Line) -> bool:
        if _PARAMETER.match(line.text):
            self._prose = line.file, line.number + 1
            return False
        return self._prose == (line.file, line.number)


class HelpTexts:
    """Open MPI gives them no level, and prints warnings and fatal errors alike."""

    def __init__(self) -> None:
        self._lines: list[Line] = []
        self._names: set[str] = set()

    def closed_by(self, line: Line, names: set[str]) -> tuple[list[Line], set[str]] | None:
        """The lines of the text that this line ends, and the messages that they hold."""
        if line.text != _RULE:
            if 0 < len(self._lines) <= _LONGEST_HELP:
                self._lines.append(line)
                self._names |= names
            return None
        lines, held = self._lines[1:], self._names
        self._lines, self._names = [] if 0 < len(lines) < _LONGEST_HELP else [line], set()
        return None if self._lines else (lines, held)
