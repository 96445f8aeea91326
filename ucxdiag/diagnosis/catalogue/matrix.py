"""Found by running the matrix."""

from ucxdiag.diagnosis.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = ()
