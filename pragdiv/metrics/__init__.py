"""Scores of a split's utterances."""
