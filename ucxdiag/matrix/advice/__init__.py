"""What a site should change: the search for a fix, its cost, and the audit of its settings."""
