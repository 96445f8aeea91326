"""One run of the matrix: which cells to run next, and the report that they add up to."""
