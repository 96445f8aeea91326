"""Recognising ucxdiag's own reports, whose grids and evidence are full of failures on purpose."""

import re

from ucxdiag.explain.events import Line

_HEADLINE = re.compile(
    r"(?:OK|WARNING|CRITICAL|UNKNOWN): (?:go\b|no-go\b|not fully tested|.* \| gpus=\d+$)"
)
_JSON_START = re.compile(r'\{? ?"schema_version": ?\d+,')
_JSON_STATUS = re.compile(r'"status": ?"(\w+)"')
_JSON_LINE = re.compile(r'["{}\[\]]|-?[\d.]+,?$')
#: A text report may have been cut short, and be followed by a real failure.
_OF_A_JOB = re.compile(r"\[\d{10}\.\d{6}\] |\[\S+:\d+ ?:\d+:\d+\] |Traceback |\w+: error: ")
_LONGEST_TEXT, _LINES_AFTER_VERDICT = 2000, 4


class OwnReports:
    def __init__(self) -> None:
        #: The latest report's status and the line that gives it.
        self.verdict: tuple[str, Line] | None = None
        self._last_text_line = 0
        self._json_line: int | None = None
        self._wants_status = False
        self._file = ""

    def holds(self, line: Line) -> bool:
        if line.file != self._file:
            self._file, self._last_text_line, self._json_line = line.file, 0, None
        return self._in_json(line) or self._in_text(line)

    def _in_text(self, line: Line) -> bool:
        if _HEADLINE.match(line.text):
            self.verdict = line.text.partition(":")[0].lower(), line
            self._last_text_line = line.number + _LONGEST_TEXT
        elif line.number > self._last_text_line:
            return False
        elif line.text.startswith("Verdict: "):
            self._last_text_line = line.number + _LINES_AFTER_VERDICT
        elif line.text.startswith("Next: ") and self._near_the_end(line):
            self._last_text_line = line.number
        elif _OF_A_JOB.match(line.text):
            self._last_text_line = 0
            return False
        return True

    def _near_the_end(self, line: Line) -> bool:
        return self._last_text_line - line.number < _LINES_AFTER_VERDICT

    def _in_json(self, line: Line) -> bool:
        if _JSON_START.match(line.text):
            self._json_line, self._wants_status = line.number, True
        # A long string is read as several pieces of one line.
        elif self._json_line is None or not (
            line.number == self._json_line
            or (_JSON_LINE.match(line.text) and not _OF_A_JOB.match(line.text))
        ):
            self._json_line = None
            return False
        self._json_line = line.number
        if self._wants_status and (status := _JSON_STATUS.search(line.text)):
            self.verdict, self._wants_status = (status[1], line), False
        return True
