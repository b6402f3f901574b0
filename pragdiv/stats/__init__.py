"""Intervals, significance tests and power."""
