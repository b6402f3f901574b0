"""`Lab`, and what lets it take a notebook's objects and show its results there."""
