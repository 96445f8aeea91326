"""Experiments on the user's own code: `try` varies a command's settings, `imports` an import order.

For `try`, `try_experiment` chooses the runs, `program` makes one, `runs` says how and why it
failed, and `workload` counts them for the search. `try_causes` corrects the cause by what the
settings changed, and `try_findings` concludes, with the caveats of `try_warnings`.

For `imports`, `import_experiment` chooses the runs, `interpreter` makes one, `libraries` says what
it loaded, and `import_findings` concludes.
"""
