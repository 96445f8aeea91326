"""Reports and findings as text, in every format."""
