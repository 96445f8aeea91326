"""Experiments on the user's own program and modules."""
