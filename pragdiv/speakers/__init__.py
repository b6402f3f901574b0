"""Models that describe a game's target."""
