"""Reading a job's output and naming the cause of its failure.

`decoding` turns a file into blocks, and `sampling` picks from a long one what is worth parsing.
`lines` cleans their lines, `parser` turns those into `events`, and `ranking` weighs the causes that
the rules in `knowledge` give for the events.
"""

import io
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from pathlib import Path
from typing import BinaryIO

from ucxdiag.explain.decoding import BLOCK_SIZE, LogFile, split_into_blocks
from ucxdiag.explain.lines import clean_lines
from ucxdiag.explain.parser import Parser
from ucxdiag.explain.ranking import Explanation, explain_log
from ucxdiag.explain.sampling import Sampler
from ucxdiag.model.finding import Finding

__all__ = ["Explanation", "LogReader", "explain_output", "explain_text"]

#: Logs in which sampling could miss a failure are parsed line by line, up to this size in all.
_MAX_BYTES_READ_WHOLE = 4 << 20


class LogReader:
    """Takes the output files of one job, one after another, and explains them together."""

    def __init__(self) -> None:
        self._parser = Parser()
        self._bytes_left = _MAX_BYTES_READ_WHOLE
        #: The logs that were so long and varied that a failure may lie in a part that was skipped.
        self.read_in_part: list[str] = []

    def read(self, stream: io.BufferedReader, name: str) -> None:
        """Read a file that a user chose, which may be compressed or in UTF-16.

        Raises UserError if it is empty or not text. If its compressed data breaks off, raises
        DamagedFileError after reading all that can be read.
        """
        log_file = LogFile(stream, name)
        blocks = log_file.read_blocks()
        first, size = [], 0
        while size <= self._bytes_left and (block := next(blocks, b"")):
            first.append(block)
            size += len(block)
        if size <= self._bytes_left and _is_too_varied_to_sample(first):
            self._bytes_left -= size
            lines = accumulate((block.count(b"\n") for block in first), initial=1)
            self._parse(zip(lines, first, strict=False), name)
        else:
            self._sample(chain(first, blocks), name)
        if log_file.damage:
            raise log_file.damage

    def read_captured(self, stream: BinaryIO, name: str) -> None:
        """Read output that ucxdiag captured itself, which is accepted even if empty or binary."""
        self._sample(split_into_blocks(iter(lambda: stream.read(BLOCK_SIZE), b"")), name)

    def explain(self, *, status: int | None = None, timed_out: bool = False) -> Explanation:
        """Return the findings for everything that has been read.

        `status` is the program's exit status, negative for a signal. `timed_out` says that the
        caller stopped the program. A status other than 0, or a timeout, rules out `no-fault`.
        """
        self._parser.record_own_report()
        self._parser.log.status = status
        self._parser.log.timed_out = timed_out
        return explain_log(self._parser.log)

    def _sample(self, blocks: Iterator[bytes], name: str) -> None:
        sampler = Sampler()
        self._parse(sampler.select_passages(blocks), name)
        if sampler.may_have_missed_a_failure:
            self.read_in_part.append(name)

    def _parse(self, passages: Iterable[tuple[int, bytes]], name: str) -> None:
        """Parse passages, each of which comes with the number of its first line."""
        for number, passage in passages:
            for line in clean_lines(passage, name, number):
                self._parser.feed(line)


def _is_too_varied_to_sample(blocks: list[bytes]) -> bool:
    sampler = Sampler()
    return any(sampler.may_have_missed_a_failure for _ in sampler.select_passages(iter(blocks)))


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
