"""Models that find the referent of a text."""
