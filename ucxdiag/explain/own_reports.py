"""Recognising ucxdiag's own reports in a job's log, so that the failures they quote are skipped.

A log may hold the output of any release, so the patterns here do not come from today's renderers.
"""

import re

from ucxdiag.explain.events import Line
from ucxdiag.model.finding import EXIT_CODES

_HEADLINE = re.compile(
    r'(?:# |(?P<markup><title>|<testsuites name=")ucxdiag )?(?P<status>OK|WARNING|CRITICAL|UNKNOWN)'
    r": (?:go\b|no-go\b|not fully tested|.* \| gpus=\d+$)"
)
#: The first line of a screen whose verdict comes last, and the note that may follow that screen.
_SUBJECT = re.compile(r"ucxdiag (?:tested (?:no )?UCX|compared .* with )")
_LAUNCHER_NOTE = re.compile(r"Note +mpiexec calls status \d an aborted job")
#: The lines of what Open MPI 4 or 5 then prints about ucxdiag's own exit status.
_LAUNCHER_NOTICE = re.compile(
    r"-{74}$|Primary job +terminated normally|a non-zero exit code|\w+ detected that one or more"
    r"|(?:thus causing )?the job to be terminated|Process name: |(?P<last>Exit code: )"
)
_NEXT_STEP = re.compile(r"Next {2,}")
_END_OF_MARKUP = ("</html>", "</testsuites>")
_GAUGE = re.compile(r"(?:# (?:HELP|TYPE) )?ucxdiag_[a-z_]+[ {]")
_STATUS_GAUGE = re.compile(r"ucxdiag_status(?:\{.*\})? (\d)$")
_JSON_START = re.compile(r'\{? ?"schema_version": ?\d+,')
_JSON_STATUS = re.compile(r'"status": ?"(\w+)"')
_JSON_LINE = re.compile(r'["{}\[\]]|-?[\d.]+,?$')
#: A line that only a job prints. It ends a report whose end is not marked: Markdown, or cut text.
_JOB_OUTPUT = re.compile(
    r"\[\S+:\d+(?: ?:\d+:\d+)?\] |Traceback |\w+: error: |-{74}$|={74}"
    r"|.*(?:\(core dumped\)$|: line \d+: )|(?:Segmentation fault|Killed|Aborted)$"
)
_STATUSES = {code: status for status, code in EXIT_CODES.items()}
_MAX_TEXT_LINES, _LINES_AFTER_VERDICT = 2000, 4


class OwnReports:
    """Follows a log line by line, through reports in any of ucxdiag's formats."""

    def __init__(self) -> None:
        #: The latest report's status and the line that gives it.
        self.verdict: tuple[str, Line] | None = None
        self._last_text_line = 0
        self._json_line: int | None = None
        self._wants_status = self._in_markup = self._awaits_notice = False
        self._file = ""

    def includes(self, line: Line) -> bool:
        """Whether the line is part of a report. Call it for every line, in order."""
        if line.file != self._file:
            self._file, self._last_text_line, self._json_line = line.file, 0, None
            self._in_markup = False
        if self._in_markup:
            self._in_markup = not line.text.endswith(_END_OF_MARKUP)
            return True
        return (
            self._in_notice(line)
            or self._is_gauge(line)
            or self._in_json(line)
            or self._in_text(line)
        )

    def _in_notice(self, line: Line) -> bool:
        if _LAUNCHER_NOTE.match(line.text):
            self._awaits_notice = True
            return True
        notice = _LAUNCHER_NOTICE.match(line.text) if self._awaits_notice else None
        if notice and notice["last"]:
            self._awaits_notice = False
        return notice is not None

    def _is_gauge(self, line: Line) -> bool:
        if code := _STATUS_GAUGE.match(line.text):
            self.verdict = _STATUSES.get(int(code[1]), "unknown"), line
        return bool(_GAUGE.match(line.text))

    def _in_text(self, line: Line) -> bool:
        if headline := _HEADLINE.match(line.text):
            self.verdict = headline["status"].lower(), line
            self._in_markup = bool(headline["markup"])
            self._last_text_line = 0 if self._in_markup else line.number + _MAX_TEXT_LINES
        elif _SUBJECT.match(line.text):
            self._last_text_line = line.number + _MAX_TEXT_LINES
        elif line.number > self._last_text_line:
            return False
        elif _NEXT_STEP.match(line.text):
            self._last_text_line = line.number
        elif line.text.startswith("Verdict: "):
            self._last_text_line = line.number + _LINES_AFTER_VERDICT
        elif line.text.startswith("Next: ") and self._near_the_end(line):
            self._last_text_line = line.number
        elif _JOB_OUTPUT.match(line.text):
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
            or (_JSON_LINE.match(line.text) and not _JOB_OUTPUT.match(line.text))
        ):
            self._json_line = None
            return False
        self._json_line = line.number
        if self._wants_status and (status := _JSON_STATUS.search(line.text)):
            self.verdict, self._wants_status = (status[1], line), False
        return True
