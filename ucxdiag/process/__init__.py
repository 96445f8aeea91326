"""Starting, watching and reaping children. No other package spawns one.

`children` runs them, `stopping` ends a command early, and `janitor` removes their `leftovers`.
`ancestors` finds the launcher that started this process.
"""
