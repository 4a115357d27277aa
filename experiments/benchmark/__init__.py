"""Time each feature against its baseline, on real and synthetic tables."""
