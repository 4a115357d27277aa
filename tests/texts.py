"""Synthetic tables of text for the tests. TF-IDF alone separates their classes."""

from pathlib import Path

import numpy as np
import pandas as pd

import comet_torch.cli.demos

TICKETS = pd.read_csv(Path(comet_torch.cli.demos.__file__).with_name("tickets.csv"))
CLASS_NAMES = ["billing", "delivery", "login"]


def make_words(word_count, rng):
    """Return `word_count` random words of six letters."""
    return np.array(["".join(rng.choice(list("bcdfghkmprstvaeiou"), 6)) for _ in range(word_count)])


def make_messages(
    n_rows=300, class_names=CLASS_NAMES, seed=0, mention_fraction=0.3, n_class_words=2
):
    """Return a frame of messages, and their classes.

    Each message has `n_class_words` words of its class among five common ones, and
    `mention_fraction` of the messages contain their class's name.
    """
    rng = np.random.default_rng(seed)
    common_words, class_words = (
        make_words(60, rng),
        {name: make_words(12, rng) for name in class_names},
    )
    y_true = np.array(class_names, object)[rng.integers(len(class_names), size=n_rows)]

    def make_message(name):
        mentions = [str(name)] * (rng.random() < mention_fraction)
        return " ".join(
            rng.permutation(
                [
                    *rng.choice(class_words[name], n_class_words),
                    *rng.choice(common_words, 5),
                    *mentions,
                ]
            )
        )

    return pd.DataFrame({"message": list(map(make_message, y_true))}), y_true


def keep_first_labels(y_true, n_labeled):
    """Return `y_true` with None after its first `n_labeled` entries."""
    return np.where(np.arange(len(y_true)) < n_labeled, y_true, None)
