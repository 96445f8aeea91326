"""Starting, watching and reaping children. No other package spawns one."""
