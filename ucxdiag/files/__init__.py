"""Reading the files that people hand us, and writing ours safely."""
