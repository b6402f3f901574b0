"""Readers for the files that users bring: data sets, predictions and answers."""
