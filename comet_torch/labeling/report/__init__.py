"""Summaries, advice and the HTML report of a labeling run."""
