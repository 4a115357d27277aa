"""Experiments on a directory of text tables: the text model, its ablations and its baselines."""
