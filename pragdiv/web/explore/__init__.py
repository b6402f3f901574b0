"""The explorer: one game, decoded again whenever a slider moves."""
