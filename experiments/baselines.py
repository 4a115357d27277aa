"""Supervised and semi-supervised baselines, fitted to the features that comet_torch encodes."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sslearn.wrapper import CoForest, CoTraining, Rasco, TriTraining

from comet_torch.cotraining.presets import PRESETS
from comet_torch.cotraining.setup import Setup
from comet_torch.evaluation.splits import Split
from comet_torch.evaluation.trials import encode_split
from comet_torch.metrics.classification import compute_metrics
from comet_torch.training.comparison.runner import ResultRecords

VOTING = "VotingClassifier"


def _create_learner() -> LogisticRegression:
    """Return the paper's learner. sslearn's default, an unpruned tree, has no scores for an AUC."""
    return LogisticRegression(max_iter=1000)


# Each creates a classifier from a seed. Settings that are not given are the library's defaults.
SEMI_SUPERVISED_BASELINES: dict[str, Callable[[int], Any]] = {
    "SelfTrainingClassifier": lambda seed: SelfTrainingClassifier(
        RandomForestClassifier(random_state=seed)
    ),
    # Its default RBF width underflows to NaN on standardised columns.
    "LabelSpreading": lambda seed: LabelSpreading(kernel="knn"),
    "CoTraining": lambda seed: CoTraining(_create_learner(), random_state=seed),
    "TriTraining": lambda seed: TriTraining(_create_learner(), random_state=seed),
    "Rasco": lambda seed: Rasco(_create_learner(), random_state=seed),
    "CoForest": lambda seed: CoForest(random_state=seed),
}


def evaluate_semi_supervised_baselines(split: Split) -> ResultRecords:
    """Return the test metrics of each semi-supervised baseline."""
    X_train, X_test = (values.astype(np.float64) for values in encode_split(split))
    setup = Setup(split.X_train, split.y_train, PRESETS["paper"], split.seed)
    class_priors = np.bincount(split.y_train[split.y_train >= 0]) / split.n_labeled
    records = []
    for name, create_model in SEMI_SUPERVISED_BASELINES.items():
        views = {"features": [view.columns.tolist() for view in setup.view_config.views]}
        with warnings.catch_warnings(action="ignore"):
            model = create_model(split.seed).fit(
                X_train, split.y_train.copy(), **views if name == "CoTraining" else {}
            )
            proba = model.predict_proba(X_test)
        # A row that no label propagates to gets the class priors.
        proba = np.where(np.isfinite(proba), proba, class_priors)
        records.append({"method": name, **compute_metrics(split.y_test, proba)})
    return records


def evaluate_voting_baseline(split: Split) -> dict[str, float]:
    """Return the test metrics of an untuned soft-voting ensemble, fitted to the labeled rows.

    This is the strong supervised baseline: what an experienced user would assemble.
    """
    (X_train, X_test), labeled_mask = encode_split(split), split.y_train >= 0
    quantiles = QuantileTransformer(n_quantiles=split.n_labeled, output_distribution="normal")
    base_estimators = [
        ("trees", ExtraTreesClassifier(random_state=split.seed)),
        ("boosting", GradientBoostingClassifier(random_state=split.seed)),
        ("linear", LogisticRegression(max_iter=1000)),
        ("quantiles", make_pipeline(quantiles, LogisticRegression(max_iter=1000))),
    ]
    model = VotingClassifier(base_estimators, voting="soft").fit(
        X_train[labeled_mask], split.y_train[labeled_mask]
    )
    return compute_metrics(split.y_test, model.predict_proba(X_test))
