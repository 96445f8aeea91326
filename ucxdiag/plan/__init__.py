"""From presets, flags and plan files to the cells to run."""
