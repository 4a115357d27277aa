"""Train the forest ranker on shards."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from comet_torch.cotraining.metafeatures.container import MetaFeatureNames
from comet_torch.cotraining.rankers.forest import ForestRanker, flatten_features, get_column_names
from comet_torch.models.provenance import RankerProvenance
from comet_torch.training import objectives
from comet_torch.training.baselines import RULE, compare_regrets, find_best_rule, score_rounds
from comet_torch.training.config import ForestConfig, TrainConfig
from comet_torch.training.shards import RecordedRounds, Shard, build_provenance, hold_out_families

_MIN_CANDIDATES_PER_ROUND = 8
_MAX_EVALUATED_SHARDS = 400  # For training and for validation each. They are in memory together.


def train_forest(shards: Sequence[Shard], config: ForestConfig | None = None) -> ForestRanker:
    """Return a ranker whose random forest is fitted to a sample of the shards' candidates."""
    config = config or ForestConfig()
    provenance = build_forest_provenance(shards, config)
    forest = fit_forest(shards, config, provenance.names)
    column_names = get_column_names(provenance.names)
    provenance.training["importances"] = compute_importances(forest, column_names)
    return ForestRanker.from_sklearn(forest, provenance)


def validate_forest(shards: Sequence[Shard], config: ForestConfig) -> dict[str, Any]:
    """Return the metrics of a second forest, on the families that a network would hold out."""
    provenance, rng = build_forest_provenance(shards, config), np.random.default_rng(config.seed)
    names, parts = provenance.names, hold_out_families(shards, TrainConfig.validation_share, rng)
    ranker = ForestRanker.from_sklearn(fit_forest(parts[0], config, names), provenance)
    samples = [part[:: math.ceil(len(part) / _MAX_EVALUATED_SHARDS)] for part in parts]
    train, validation = (RecordedRounds.concatenate([s.load(names) for s in p]) for p in samples)
    rule, rule_scorer = find_best_rule(train, names)
    scorer = partial(score_rounds, ranker, names=names)
    compute_metrics = objectives.compute_ranking_metrics
    return {
        "train": compute_metrics(scorer(train), train.gains),
        "validation": compute_metrics(scorer(validation), validation.gains),
        "baselines": {RULE: compute_metrics(rule_scorer(validation), validation.gains)},
        "rule": rule,
        "comparisons": compare_regrets(scorer, {RULE: rule_scorer}, samples[1], names),
    }


def compute_importances(forest: Any, column_names: list[str]) -> dict[str, float]:
    """Return the impurity-based importances, summed by column name, in descending order."""
    importances = pd.Series(forest.feature_importances_).groupby(column_names).sum()
    return importances.sort_values(ascending=False).to_dict()


def build_forest_provenance(shards: Sequence[Shard], config: ForestConfig) -> RankerProvenance:
    """Return the provenance of a forest. The paper's forest has no teacher meta-features."""
    ignored_families = [*config.without, "teacher"] if config.target == "paper" else config.without
    return build_provenance(shards, asdict(config), ignored_families)


def fit_forest(shards: Sequence[Shard], config: ForestConfig, names: MetaFeatureNames) -> Any:
    """Return a fitted scikit-learn forest: a classifier or a regressor, by `config.target`."""
    X, gains, targets = _sample_candidates(shards, config, names)
    parameters = {"max_depth": config.max_depth, "max_samples": 0.5, "random_state": config.seed}
    if config.target == "ranking":
        parameters |= {"max_features": 0.15, "min_samples_leaf": 20}
        return RandomForestRegressor(config.n_trees, **parameters).fit(X, targets)
    y = gains >= objectives.PAPER_GAIN_THRESHOLD
    if y.all() or not y.any():
        raise ValueError(
            f"target='paper' needs AUC gains on both sides of {objectives.PAPER_GAIN_THRESHOLD}. "
            "Collect on more tables, or use target='ranking'."
        )
    return RandomForestClassifier(config.n_trees, min_samples_leaf=5, **parameters).fit(X, y)


def _sample_candidates(
    shards: Sequence[Shard], config: ForestConfig, names: MetaFeatureNames
) -> list[np.ndarray]:
    """Return the features, gains and ranking targets of about `max_candidates` random candidates.

    One shard is in memory at a time.
    """
    rng, parts = np.random.default_rng(config.seed), []
    mean_per_round = config.max_candidates / sum(shard.info["n_rounds"] for shard in shards)
    n_per_round = max(_MIN_CANDIDATES_PER_ROUND, int(mean_per_round))
    for shard in shards:
        rounds = shard.load(names)
        targets = objectives.compute_ranking_targets(rounds.gains)
        for index in np.flatnonzero(rng.random(len(rounds)) < mean_per_round / n_per_round):
            sampled = rng.permutation(targets.shape[1])[:n_per_round]
            X = flatten_features(rounds.get_features(int(index), names))[sampled]
            parts.append((X, rounds.gains[index, sampled], targets[index, sampled]))
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
