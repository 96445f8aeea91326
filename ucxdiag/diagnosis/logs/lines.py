"""From raw text to lines as the program wrote them: no colours, quoting or launcher's prefixes."""

import re
from collections.abc import Iterator

from ucxdiag.diagnosis.logs.events import Line
from ucxdiag.diagnosis.logs.tags import untagged

_LONGEST, _OVERLAP = 1200, 200
_ESCAPE = re.compile(
    r"(?:\x1b|\^\[|\\033|\\x1b|\\u001b|\u241b|#033)\[[0-9;?]{0,40}[A-Za-z]"
    r"|\x1b\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|\x1b\(B"
)
_INVISIBLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b-\u200f\ufeff\ufffd]")
_SPACES = re.compile(r"\s+")
#: Where a record starts inside a line: after a carriage return or an escaped line break, or where
#: two writers collided or a paste lost its line breaks.
_RECORD = re.compile(
    r"\r|\\n(?![a-z]{2,20}\\)|(?=\[\d{10}\.\d{6}\] \[[^\] ]{1,80}:\d+ *:)"
    r"|(?<=[^\]] )(?=\[[\w.-]{1,80}:\d+ *:\d+:\d+\] Caught)"
    r"|(?<=[0-9a-f]{4}\]) (?= ?\d{1,3}  \S|\[[\w.-]{1,80}:\d+\] \[)|(?<=\) ====) (?= *0 )"
)
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_DATE = r"\d{4}[-/]\d\d[-/]\d\d[T _]|(?:[A-Z][a-z]{2} ){1,2}\d\d? "
_TIME = rf"(?:{_DATE})?{_CLOCK}(?: \d{{4}}(?=[\]<\[]))?"
_PREFIXES = (
    r"[>|`]",  # quoting
    r"(?P<labelled>\d{1,6}):(?= |$)",  # srun -l
    r"\[(?P<ranked>(?:rank|default)?\d{1,6})\](?::|(?= ))",  # mpiexec -l, torchrun
    r"\((?P<actor>[\w:. -]{0,60}pid=\d+)[^)]{0,60}\)",  # Ray, vLLM
    r"(?P<service>[\w.-]{1,60}) \|(?= )",  # docker compose
    r"(?P<host>[a-z][a-z.-]{0,40}\d[\w.-]{0,40}):(?= |$)",  # pdsh, DeepSpeed
    r"(?:stdout|stderr) F",  # Kubernetes
    rf"\[{_TIME}\]:?|{_TIME}:?",
    r"\[ ?\d{1,10}\.\d{3,9}\]|\d{10}\.\d{3,9}",
)
_PREFIX = re.compile(f" ?(?:{'|'.join(_PREFIXES)})")


def clean_lines(passage: bytes, file: str, first: int) -> Iterator[Line]:
    text = _ESCAPE.sub("", passage.decode(errors="ignore"))
    # Only a line feed counts as a new line, so the numbers agree with `grep -n`.
    for number, tag, line in untagged(enumerate(_INVISIBLE.sub("", text).split("\n"), first)):
        rank = ""
        for record in _RECORD.split(line):
            label, record = _strip_prefixes(_SPACES.sub(" ", record))
            rank = tag or label or rank
            for start in range(0, max(len(record) - _OVERLAP, 1), _LONGEST - _OVERLAP):
                if piece := record[start : start + _LONGEST]:
                    yield Line(file, number, piece, rank)


def _strip_prefixes(text: str) -> tuple[str, str]:
    """The label of the rank that wrote the line, if there is one, and what it wrote."""
    rank = ""
    position = 0
    while prefix := _PREFIX.match(text, position):
        if prefix.lastgroup and not rank:
            rank = prefix[prefix.lastgroup]
        position = prefix.end()
    return rank, text[position:].strip(" `")
