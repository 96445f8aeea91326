"""Reading a job's output and naming the cause of its failure.

`decoding` turns a file into blocks, and `sampling` picks the passages that are worth parsing.
`lines` cleans their lines, `parser` turns those into `events`, and `ranking` weighs the causes that
the rules in `knowledge` give for the events.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ucxdiag.explain.decoding import BLOCK_SIZE, LogFile, split_into_blocks
from ucxdiag.explain.lines import clean_lines
from ucxdiag.explain.parser import Parser
from ucxdiag.explain.ranking import Explanation, explain_log
from ucxdiag.explain.sampling import select_passages
from ucxdiag.model.finding import Finding

__all__ = ["Explanation", "LogReader", "explain_output", "explain_text"]


class LogReader:
    """Takes the output files of one job, one after another, and explains them together."""

    def __init__(self) -> None:
        self._parser = Parser()

    def read(self, stream: io.BufferedReader, name: str) -> None:
        """Read a file that a user chose, which may be compressed or in UTF-16.

        Raises UserError if it is empty or not text. If its compressed data breaks off, raises
        DamagedFileError after reading all that can be read.
        """
        log_file = LogFile(stream, name)
        self._parse(log_file.read_blocks(), name)
        if log_file.damage:
            raise log_file.damage

    def read_captured(self, stream: BinaryIO, name: str) -> None:
        """Read output that ucxdiag captured itself, which is accepted even if empty or binary."""
        self._parse(split_into_blocks(iter(lambda: stream.read(BLOCK_SIZE), b"")), name)

    def explain(self, *, status: int | None = None, timed_out: bool = False) -> Explanation:
        """Return the findings for everything that has been read.

        `status` is the program's exit status, negative for a signal. `timed_out` says that the
        caller stopped the program. A status other than 0, or a timeout, rules out `no-fault`.
        """
        self._parser.record_own_report()
        self._parser.log.status = status
        self._parser.log.timed_out = timed_out
        return explain_log(self._parser.log)

    def _parse(self, blocks: Iterator[bytes], name: str) -> None:
        for number, passage in select_passages(blocks):
            for line in clean_lines(passage, name, number):
                self._parser.feed(line)


def explain_text(text: str, *, status: int | None = None, timed_out: bool = False) -> list[Finding]:
    """Return the findings for a program's output. The options are `LogReader.explain`'s."""
    reader = LogReader()
    reader.read_captured(io.BytesIO(text.encode(errors="replace")), "output")
    return reader.explain(status=status, timed_out=timed_out).findings


def explain_output(
    path: Path | str, *, name: str = "output", status: int | None = None, timed_out: bool = False
) -> Explanation:
    """Explain a program's output that was captured in a file of any size.

    The evidence calls the file `name`. The other options are `LogReader.explain`'s.
    """
    reader = LogReader()
    with open(path, "rb") as stream:
        reader.read_captured(stream, name)
    return reader.explain(status=status, timed_out=timed_out)
