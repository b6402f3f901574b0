"""Decoders: a rule that scores the next token, times a search."""
