"""Meta-features, which describe a round's candidates to a ranker."""
