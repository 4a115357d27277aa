"""Small synthetic tables, and co-training runs on them, that the tests share."""

import zlib

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

from comet_torch.cotraining.presets import PRESETS
from comet_torch.cotraining.strategies import strategy_for
from comet_torch.evaluation.splits import make_split
from comet_torch.evaluation.trials import Trial


def make_table(n_rows=400, n_classes=2, n_columns=8, seed=0, separation=1.5, **options):
    """Return a DataFrame of numeric columns x0, x1, ... and each row's true class."""
    X, y_true = make_classification(
        n_rows,
        n_columns,
        n_informative=min(n_columns, 5),
        n_redundant=0,
        n_classes=n_classes,
        n_clusters_per_class=1,
        class_sep=separation,
        random_state=seed,
        **options,
    )
    return pd.DataFrame(X).add_prefix("x"), y_true


def hide_labels(y_true, n_labeled=60):
    """Return `y_true` with NaN in all but the first `n_labeled` rows."""
    return np.where(np.arange(len(y_true)) < n_labeled, y_true, np.nan)


def make_trial(preset, seed=0, **options):
    """Return a trial of `preset` on a hard table of 1,500 rows. `options` go to `make_table`."""
    X, y_true = make_table(**{"n_rows": 1500, "seed": seed, "separation": 0.6} | options)
    return Trial(make_split(X, y_true, seed), PRESETS[preset])


def run_rounds(trial, ranker="random", n_rounds=3):
    """Run the co-training loop of `trial` with `ranker`, and return its finished rounds."""
    rounds = []
    strategy = strategy_for(ranker, trial.setup.view_config.preset.name)
    trial.setup.run(strategy, n_rounds, lambda _, finished: rounds.append(finished))
    return rounds


def make_proposal(preset):
    """Return the proposal of the third round of co-training with `preset`."""
    return run_rounds(make_trial(preset))[-1].proposal


def write_tables(directory, names):
    """Write a different table to NAME.parquet for each of `names`, and return `directory`."""
    for name in names:
        X, y_true = make_table(600, seed=zlib.crc32(name.encode()), separation=0.6)
        X.assign(target=y_true).to_parquet(directory / f"{name}.parquet")
    return directory
