"""Taking UCX's protocol tables (UCX_PROTO_INFO) out of a worker's output."""

import re

from ucxdiag.model.worker_protocol import CELL_MARK, Row, Table
from ucxdiag.process.children import Consumer

_LINE = re.compile(rb"\[[\d.]+\] \[[^]]*\] +([+|].*[+|]) *")
_RANGE = re.compile(r"(?:\w+\.\.)?(?:inf|(\d+)([KMGTPE]?))")
_LONGEST_LINE, _MOST_TABLES = 4096, 500


class TableFilter:
    """Passes all other output on. The worker marks where each cell's transfers begin."""

    def __init__(self, tables: list[Table], rest: Consumer) -> None:
        self._tables, self._rest = tables, rest
        self._cell: str | None = None
        self._pending = b""
        #: What the table that is being printed has said before its rows.
        self._heading: list[str] = []
        self._rows: list[Row] = []

    def add(self, chunk: bytes) -> None:
        *lines, self._pending = (self._pending + chunk).split(b"\n")
        for line in lines:
            if CELL_MARK in line:
                before, _, cell = line.partition(CELL_MARK)
                self._cell = cell.decode(errors="replace")
                self._rest(before)
            elif table := _LINE.fullmatch(line):
                self._read([one.strip() for one in table[1].decode(errors="replace").split("|")])
            else:
                self._rest(line + b"\n")
        if len(self._pending) > _LONGEST_LINE:
            self.finish()

    def finish(self) -> None:
        self._rest(self._pending)
        self._pending = b""

    def _read(self, columns: list[str]) -> None:
        fields = columns[1:-1]
        # A site that varies UCX_PROTO_INFO may get a column of counts in front.
        if len(fields) >= 3 and (sizes := _RANGE.fullmatch(fields[-3])):
            if self._heading and len(self._tables) < _MOST_TABLES:
                self._rows = []
                self._tables.append(Table(self._cell, " | ".join(self._heading), self._rows))
            self._heading = []
            most = int(sizes[1]) << 10 * " KMGTPE".index(sizes[2] or " ") if sizes[1] else None
            if not self._rows or self._rows[-1].most is not None:
                self._rows.append(Row(most, *fields[-2:]))
        elif fields and "Description" not in fields:
            # From 1.21 the endpoint has a line of its own, and a table may have no rows.
            self._heading = fields if "cfg" in fields[0] else [*self._heading[:1], *fields]
