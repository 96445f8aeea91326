"""Messages that take several lines: UCX's protocol tables, Open MPI's help and parameters."""

import re
from collections.abc import Collection

from ucxdiag.explain.events import Line

_ENDPOINT = re.compile(r"(?:self|intra-node|inter-node) cfg#")
_TITLE = re.compile(
    r"(?:remote memory|tagged message|active message|rendezvous data|atomic|flush|stream)\b.*"
)
_LAST_ROW = re.compile(r"\w+\.\.inf \|.*")
_PARAMETER = re.compile(r'MCA [\w ]+: (?:parameter|informational|performance) "')
_HELP_BORDER = "-" * 74
_NOTE = re.compile(r"(?i)(?:note|notice|warning): ")
_SHORTEST_WRAPPED_LINE = 50
_MAX_HELP_LINES = 40


class ProtocolTables:
    """Follows the tables that UCX_PROTO_INFO prints, remembering the latest heading."""

    def __init__(self) -> None:
        self._endpoint = self._title = ""

    def add_title(self, text: str) -> str:
        """Return the line, with its table's endpoint and title in front if it is the last row.

        That row gives the protocol for the largest messages, and means nothing by itself.
        """
        if "|" not in text:
            return text
        if row := _LAST_ROW.search(text):
            return f"{self._endpoint} {self._title} {row[0]}"
        if endpoint := _ENDPOINT.search(text):
            self._endpoint = f"ucx {endpoint[0]}"
        if title := _TITLE.search(text):
            self._title = title[0]
        return text


class McaParameters:
    """Follows the output of `ompi_info --all`, where each parameter has a line of description."""

    def __init__(self) -> None:
        self._description_at: tuple[str, int] | None = None

    def is_description(self, line: Line) -> bool:
        """Whether the line describes a parameter. Such lines often tell what can go wrong."""
        if _PARAMETER.match(line.text):
            self._description_at = line.file, line.number + 1
            return False
        return self._description_at == (line.file, line.number)


class HelpTexts:
    """Collects Open MPI's help texts, which stand between two rows of dashes.

    They have no log level: warnings and fatal errors look alike.
    """

    def __init__(self) -> None:
        self._lines: list[Line] = []
        self._names: set[str] = set()

    def is_in_notice(self, names: Collection[str]) -> bool:
        """Whether the open help text calls itself a warning, or has a message with such a name."""
        if not 0 < len(self._lines) <= _MAX_HELP_LINES:
            return False
        warns = any("warning" in line.text.lower() for line in self._lines)
        return warns or not self._names.isdisjoint(names)

    def feed(self, line: Line, names: set[str]) -> tuple[list[Line], set[str]] | None:
        """Take a line and the names of the messages that it matches.

        If the line closes a help text, return that text's lines and all the names in them.
        """
        if line.text != _HELP_BORDER:
            if 0 < len(self._lines) <= _MAX_HELP_LINES:
                self._lines.append(line)
                self._names |= names
            return None
        lines, held = self._lines[1:], self._names
        self._names = set()
        if 0 < len(lines) < _MAX_HELP_LINES:
            self._lines = []
            return lines, held
        self._lines = [line]  # This border opens a text.
        return None


class Notes:
    """Follows a note or a warning whose sentence runs on over several lines."""

    def __init__(self) -> None:
        self._continues_at: tuple[str, int] | None = None

    def continues(self, line: Line) -> bool:
        """Whether the line only carries on the sentence of such a note."""
        carries_on = self._continues_at == (line.file, line.number) and line.text[:1].islower()
        # A line that was not wrapped is shorter, or ends where its sentence does.
        is_wrapped = len(line.text) > _SHORTEST_WRAPPED_LINE and line.text[-1].isalpha()
        is_open = is_wrapped and (carries_on or _NOTE.match(line.text))
        self._continues_at = (line.file, line.number + 1) if is_open else None
        return carries_on
