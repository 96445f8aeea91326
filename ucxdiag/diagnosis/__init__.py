"""Causes and advice, as functions of a report or a log."""
