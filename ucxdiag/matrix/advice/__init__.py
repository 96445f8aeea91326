"""What a site should change: the search for a fix, its cost, and the audit of its settings.

`steps.py` gives the order of the steps. Each takes the results of earlier ones as arguments, and
returns its own. The only state that they share is the store of finished cells.
"""
