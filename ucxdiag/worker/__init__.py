"""All that runs inside a cell. Any of it may crash."""
