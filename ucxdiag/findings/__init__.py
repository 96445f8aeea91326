"""Findings: the catalogue of them, and those that follow from a report or a site's settings."""
