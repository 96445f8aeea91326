"""Turning a log into blocks of UTF-8 that end with a line, and refusing what is not a log."""

import re
from collections.abc import Iterable, Iterator
from io import BufferedReader

from ucxdiag.errors import UserError
from ucxdiag.files.reading import UNPACKING_ADVICE, DamagedFileError, decode_stream

BLOCK_SIZE = 128 * 1024
#: The control characters that no program prints to a terminal. Compressed data has 9% of them.
_CONTROL = re.compile("[\x01-\x06\x10-\x1a\x1c-\x1f\x7f]")
_MAX_CONTROL_SHARE = 0.03
#: Text in any language has spaces, digits and line breaks. Data misread as UTF-16 has almost none.
_MIN_ASCII_SHARE = 0.05


class EmptyLogError(UserError):
    """A log holds nothing but white space."""


class LogFile:
    """A file that a user says is a log."""

    def __init__(self, stream: BufferedReader, name: str) -> None:
        self._stream, self._name = stream, name
        #: Set by `read_blocks` if the end of the file could not be read.
        self.damage: DamagedFileError | None = None

    def read_blocks(self) -> Iterator[bytes]:
        """Yield all that can be read. Raises UserError if the file is empty or binary."""
        empty = True
        for block in split_into_blocks(self._read_pieces()):
            if empty and block.strip():
                empty = False
                self._check_is_text(block.strip().decode(errors="replace"))
            yield block
        if empty and not self.damage:
            raise EmptyLogError(f"{self._name} is empty")

    def _read_pieces(self) -> Iterator[bytes]:
        try:
            for piece in decode_stream(self._stream, self._name, "replace"):
                # A log has a hole of NULs where it was truncated while the job went on writing.
                yield piece.replace("\0", "").encode()
        except DamagedFileError as error:
            self.damage = error

    def _check_is_text(self, text: str) -> None:
        """Refuse binary data, in which no failure would be found and so none reported."""
        control_share = len(_CONTROL.findall(text)) / len(text)
        ascii_share = len(text.encode("ascii", "ignore")) / len(text)
        if control_share > _MAX_CONTROL_SHARE or ascii_share < _MIN_ASCII_SHARE:
            raise UserError(
                f"{self._name} is binary data, or in an unknown encoding. {UNPACKING_ADVICE}"
            )


def split_into_blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the same bytes in blocks of about BLOCK_SIZE, cut after a line feed if there is one."""
    pending = b""
    for piece in pieces:
        pending += piece
        while len(pending) >= BLOCK_SIZE:
            end = pending.rfind(b"\n", BLOCK_SIZE // 2, BLOCK_SIZE) + 1 or BLOCK_SIZE
            yield pending[:end]
            pending = pending[end:]
    if pending:
        yield pending
