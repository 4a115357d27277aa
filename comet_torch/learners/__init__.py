"""The two learners of the co-training loop: views, state, candidates and the look-ahead."""
