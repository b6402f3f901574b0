"""Scores of a split's utterances, and their uncertainty."""
