"""Taking UCX's protocol tables (UCX_PROTO_INFO) out of a worker's output."""

import re

from ucxdiag.model.worker_protocol import CELL_MARK, ProtocolRow, ProtocolTable
from ucxdiag.process.children import Consumer

#: A table's line, after UCX's time stamp and the host and pid.
_TABLE_LINE = re.compile(rb"\[[\d.]+\] \[[^]]*\] +([+|].*[+|]) *")
#: A row's message sizes, such as "0..8184" or "8K..inf". The groups are the upper end.
_SIZE_RANGE = re.compile(r"(?:\w+\.\.)?(?:inf|(\d+)([KMGTPE]?))")
_UNITS = {unit: 1024**power for power, unit in enumerate(["", *"KMGTPE"])}
_MAX_LINE_BYTES, _MAX_TABLES = 4096, 500


class TableFilter:
    """Appends the tables in a worker's output to `tables`, and passes the rest to `on_output`.

    Each table belongs to the cell whose mark the worker printed last. That order holds only
    because the worker's output is unbuffered.
    """

    def __init__(self, tables: list[ProtocolTable], on_output: Consumer) -> None:
        self._tables, self._on_output = tables, on_output
        self._cell: str | None = None
        self._pending = b""
        #: The heading of the table that is being printed, until its first row comes.
        self._heading: list[str] = []
        self._rows: list[ProtocolRow] = []

    def add(self, chunk: bytes) -> None:
        """Take the next piece of output, which may end in the middle of a line."""
        *lines, self._pending = (self._pending + chunk).split(b"\n")
        for line in lines:
            if CELL_MARK in line:
                before, _, cell = line.partition(CELL_MARK)
                self._cell = cell.decode(errors="replace")
                self._on_output(before)
            elif table := _TABLE_LINE.fullmatch(line):
                columns = table[1].decode(errors="replace").split("|")[1:-1]
                self._read_table_line([column.strip() for column in columns])
            else:
                self._on_output(line + b"\n")
        if len(self._pending) > _MAX_LINE_BYTES:
            self.finish()

    def finish(self) -> None:
        """Pass on a last line that has no newline."""
        self._on_output(self._pending)
        self._pending = b""

    def _read_table_line(self, fields: list[str]) -> None:
        # A site that varies UCX_PROTO_INFO may get a column of counts in front.
        if len(fields) >= 3 and (sizes := _SIZE_RANGE.fullmatch(fields[-3])):
            if self._heading and len(self._tables) < _MAX_TABLES:
                self._rows = []
                self._tables.append(
                    ProtocolTable(self._cell, " | ".join(self._heading), self._rows)
                )
            self._heading = []
            max_size = int(sizes[1]) * _UNITS[sizes[2]] if sizes[1] else None
            if not self._rows or self._rows[-1].max_size is not None:
                self._rows.append(ProtocolRow(max_size, *fields[-2:]))
        elif fields and "Description" not in fields:
            # Newer releases give the endpoint a line of its own, and may print empty tables.
            self._heading = fields if "cfg" in fields[0] else [*self._heading[:1], *fields]
