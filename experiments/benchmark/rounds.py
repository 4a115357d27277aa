"""Time one co-training round, and the rankers' scoring within it."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from comet_torch import load_ranker
from comet_torch.cotraining.loop import N_ROUNDS, CoTrainingRound
from comet_torch.cotraining.presets import PRESETS
from comet_torch.cotraining.rankers.forest import flatten_features
from comet_torch.cotraining.setup import Setup
from comet_torch.cotraining.strategies import strategy_for
from comet_torch.evaluation.splits import make_split
from comet_torch.training.collect import collect
from comet_torch.training.config import CollectConfig, ForestConfig
from comet_torch.training.forest import fit_forest
from comet_torch.training.shards import find_shards
from experiments.benchmark.timing import (
    BenchmarkContext,
    TimingRecords,
    create_timing_record,
    make_synthetic_table,
    time_calls,
    write_tables,
)

_REAL_DATASETS = ("MagicTelescope", "bank-marketing", "spambase")
_N_TURNS = 12


def _run_first_round(
    frame: pd.DataFrame, y_train: np.ndarray, preset: str
) -> tuple[Setup, CoTrainingRound]:
    setup, rounds = Setup(frame, y_train, PRESETS[preset], 0), list[CoTrainingRound]()
    setup.run(
        strategy_for("neural", preset), 1, lambda _, completed_round: rounds.append(completed_round)
    )
    return setup, rounds[0]


def _refit_candidates(first_round: CoTrainingRound, batches: np.ndarray) -> None:
    """Refit both views with scikit-learn for each of `batches`, which the look-ahead avoids."""
    state, candidates = first_round.proposal.state, first_round.proposal.candidates
    for members in batches:
        row_indices = np.append(state.rows, candidates.rows[members])
        labels = np.append(state.labels, candidates.labels[members])
        for view in state.problem.views:
            LogisticRegression().fit(view[row_indices, :-1], labels)


def time_round(context: BenchmarkContext) -> TimingRecords:
    """Time a round against exact refits. The two alternate, so that machine load affects both."""
    X, y = make_synthetic_table(3100, 30)
    splits = {f"`{name}`": make_split(*context.load_dataset(name), 0) for name in _REAL_DATASETS}
    tables = {name: (split.X_train, split.y_train) for name, split in splits.items()}
    for name, (frame, y_train) in (tables | {"30 synthetic columns": (pd.DataFrame(X), y)}).items():
        setup, first_round = _run_first_round(frame, y_train, "paper")
        run = partial(setup.run, strategy_for("neural", "paper"), N_ROUNDS)
        candidate_chunks = np.array_split(first_round.proposal.candidates.members, _N_TURNS)
        elapsed, refit_seconds = np.sum(
            [
                (time_calls(run, 1), time_calls(partial(_refit_candidates, first_round, chunk), 1))
                for chunk in candidate_chunks
            ],
            axis=0,
        )
        task, elapsed = f"One `paper` round, {name}", elapsed / (_N_TURNS * N_ROUNDS)
        yield create_timing_record(task, elapsed, "2,592 scikit-learn refits", refit_seconds)


def time_scoring(context: BenchmarkContext) -> TimingRecords:
    """Time the network's scoring of one round against the forest's."""
    X, y = make_synthetic_table(3100, 30)
    source, directory = write_tables(context.directory, 4), context.directory / "shards"
    features = _run_first_round(pd.DataFrame(X), y, "default")[1].proposal.features
    collect(source.datasets(), source, directory, CollectConfig(seeds=(1,), label_counts=(100,)))
    shards = find_shards([directory])
    fitted = fit_forest(shards, ForestConfig("ranking"), shards[0].names)
    elapsed, stored_forest_seconds = (
        time_calls(partial(load_ranker(kind).score, features), 101) for kind in ("neural", "forest")
    )
    sklearn_seconds = time_calls(partial(fitted.predict, flatten_features(features)), 101)
    for name, baseline_seconds in (
        ("`forest`", stored_forest_seconds),
        ("scikit-learn's `predict`", sklearn_seconds),
    ):
        yield create_timing_record(
            "`neural` scores one `default` round", elapsed, name, baseline_seconds
        )
