"""Run trackers."""
