"""Models that give next-token scores for a referent."""
