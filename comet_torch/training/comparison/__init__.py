"""Compare rankers with each other and with baselines, on many labeled tables."""
