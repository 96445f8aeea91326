"""Found in a site's installation and settings."""

from ucxdiag.diagnosis.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = (
    Entry(
        "setting-fatal",
        "A setting has a value that UCX rejects",
        "critical",
        "configuration",
        cause="UCX, or the transport that reads the setting, then refuses to start. MPI fails "
        "or quietly takes another path.",
        next_step="Correct the value or remove the setting. `ucxdiag doctor` shows where it is "
        "set and what UCX expects.",
    ),
)
