"""Data sets, distractors and users' files."""
