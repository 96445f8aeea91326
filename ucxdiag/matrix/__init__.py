"""`matrix`: from a plan to a report, by running cells on pairs of ranks."""
