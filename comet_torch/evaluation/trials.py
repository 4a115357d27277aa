"""Run co-training, the estimator or a supervised baseline on one split, for its test metrics."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from comet_torch.cotraining.loop import N_ROUNDS, Proposal
from comet_torch.cotraining.presets import Preset
from comet_torch.cotraining.setup import RoundCallback, Setup
from comet_torch.cotraining.strategies import Strategy
from comet_torch.estimator.classifier import CoMetClassifier
from comet_torch.evaluation.splits import Split
from comet_torch.learners.state import State
from comet_torch.metrics.classification import compute_aucs_in_place, compute_metrics
from comet_torch.preprocessing.encoders import fit_featurizer
from comet_torch.preprocessing.text import EmbedFunction
from comet_torch.preprocessing.type_inference import build_typed_table

_CHUNK_SIZE = 128  # Candidates per matrix product, so that their scores stay in the CPU cache.

type Metrics = dict[str, float]


@dataclass(frozen=True)
class Oracle:
    """Scores candidates by their true effect on AUC, using labels that co-training never sees.

    Attributes
    ----------
    views : two (n_rows, n_features) matrices
    y_true : (n_rows,) labels, 0 or 1
    """

    views: Sequence[np.ndarray]
    y_true: np.ndarray

    def compute_gains(self, proposal: Proposal, candidate_indices: np.ndarray) -> np.ndarray:
        """Return the change in AUC that the look-ahead predicts for each of these candidates."""
        X = np.hstack(self.views)
        weights = np.concatenate([learner.weights for learner in proposal.state.learners])
        changes = [view.compute_weight_changes(candidate_indices) for view in proposal.lookaheads]
        all_weights = np.vstack([weights, weights + np.vstack(changes).T]).astype(np.float32)
        chunks = np.split(all_weights, range(_CHUNK_SIZE, len(all_weights), _CHUNK_SIZE))
        aucs = np.concatenate([compute_aucs_in_place(self.y_true, chunk @ X.T) for chunk in chunks])
        return aucs[1:] - aucs[0]

    def __call__(self, proposal: Proposal) -> np.ndarray:
        return self.compute_gains(proposal, np.arange(len(proposal.candidates)))


class Trial:
    """One preset on one split. The rankers that are run on it share its views and tabular model."""

    def __init__(self, split: Split, preset: Preset) -> None:
        self.split = split
        self.setup = Setup(split.X_train, split.y_train, preset, split.seed, rules=split.rules)
        self.test_features = self.setup.table.featurizer(split.X_test)
        self.y_true = split.y_train_true[self.setup.rows]

    @cached_property
    def test_oracle(self) -> Oracle:
        """The oracle that measures AUC on the test rows."""
        views = [view(self.test_features) for view in self.setup.view_config.views]
        return Oracle(views, self.split.y_test)

    @cached_property
    def pool_oracle(self) -> Oracle:
        """The oracle that measures AUC on the pool."""
        table, views = self.setup.table, self.setup.view_config.views
        pool = slice(len(table.targets), None)
        return Oracle([view(table.features)[pool] for view in views], self.y_true[pool])

    def evaluate_model(self, model: Any) -> Metrics:
        """Return the test metrics of a model whose `predict_proba` takes encoded features."""
        return compute_metrics(self.split.y_test, model.predict_proba(self.test_features))

    def evaluate_strategy(
        self, strategy: Strategy, n_rounds: int = N_ROUNDS, on_round: RoundCallback | None = None
    ) -> tuple[list[State], Metrics]:
        """Co-train, and return each target's last state and the two learners' test metrics."""
        states = self.setup.run(strategy, n_rounds, on_round)
        return states, self.evaluate_model(self.setup.collect_learners(states))


def evaluate_classifier(split: Split, **parameters: Any) -> Metrics:
    """Fit ``CoMetClassifier(**parameters)`` to a split that has class names, and score it."""
    rules = split.rules.to_parameters()
    model = CoMetClassifier(unlabeled=None, random_state=split.seed, **rules, **parameters)
    with warnings.catch_warnings(action="ignore"):
        model.fit(split.X_train, np.array([*split.class_names, None], object)[split.y_train])
        if split.is_transductive:
            proba = model.label_distributions_[split.n_labeled :]
        else:
            proba = model.predict_proba(split.X_test)
    class_order = pd.Index(model.classes_).get_indexer(list(split.class_names))
    return compute_metrics(split.y_test, proba[:, class_order])


def encode_split(split: Split, embed: EmbedFunction | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test rows as numeric matrices, encoded as CoMet encodes them."""
    table = build_typed_table(split.X_train, split.y_train, split.rules)
    featurizer, train_features = fit_featurizer(table.parsed_frame, table.schema, embed)
    return train_features.values, featurizer(split.X_test).values


def evaluate_supervised_baselines(
    split: Split, embed: EmbedFunction | None = None
) -> dict[str, Metrics]:
    """Return the test metrics of scikit-learn baselines that are fitted to the labeled rows."""
    (X_train, X_test), labeled_mask = encode_split(split, embed), split.y_train >= 0
    X, y = X_train[labeled_mask], split.y_train[labeled_mask]
    models = {
        "logistic regression": LogisticRegression(max_iter=1000),
        "random forest": RandomForestClassifier(random_state=split.seed),
    }
    return {
        name: compute_metrics(split.y_test, model.fit(X, y).predict_proba(X_test))
        for name, model in models.items()
    }
