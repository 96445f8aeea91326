"""Supervisors, their link, and the process pairs that they start."""
