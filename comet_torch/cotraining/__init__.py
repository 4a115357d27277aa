"""CoMet's co-training loop, in which a ranker chooses each round's batch of pseudo-labels."""
