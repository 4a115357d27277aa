"""Rankers: models that score the candidates of a co-training round. Higher is better."""
