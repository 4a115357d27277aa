"""Scripts that produce every published result. Run them as `python -m experiments.NAME`."""
