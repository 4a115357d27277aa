"""Render the result files as the tables and plots of the README, the docs and the model cards."""
