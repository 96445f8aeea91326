"""Starting, watching and reaping children. No other package spawns one.

`children` runs them, `stopping` ends a command early, and `janitor` removes their `leftovers`.
`ancestors` looks the other way, for the launcher.
"""
