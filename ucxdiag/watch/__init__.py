"""`watch`: one run of a program with libwatch inside it, and the checks on what libwatch recorded.

`run` starts the program, `watcher` preloads libwatch and collects its files, and `records` parses
them into a `recording`. `source_lines` adds file names and lines to their `frames`. Each module of
`checks` looks for one kind of fault, and `verdict` gives the run a status. `try` uses the same
watcher and checks.
"""
