"""Found in a site's installation and settings."""

from ucxdiag.diagnosis.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = ()
