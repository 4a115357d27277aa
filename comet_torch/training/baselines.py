"""The baselines that a trained model is compared with on validation data, and the verdicts."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from comet_torch.cotraining.metafeatures.container import MetaFeatureNames
from comet_torch.cotraining.rankers.base import Ranker
from comet_torch.metrics import paired_tests
from comet_torch.models.text.rounds import FIXED_WEIGHTS, NO_ROUNDS
from comet_torch.training.objectives import compute_ranking_metrics, compute_ranking_targets
from comet_torch.training.shards import RecordedRounds, Shard

RULE, UNTRAINED, SHIPPED = "rule", "untrained", "shipped"  # Keys in checkpoints and in logs.
_DISPLAY_NAMES = {
    RULE: "best one-feature rule",
    UNTRAINED: "untrained network",
    SHIPPED: "shipped teacher",
    FIXED_WEIGHTS: "control with fixed weights",
    NO_ROUNDS: "control with no rounds",
}

#: Returns (n_rounds, n_candidates) scores.
type RoundScorer = Callable[[RecordedRounds], np.ndarray]


def find_best_rule(rounds: RecordedRounds, names: MetaFeatureNames) -> tuple[str, RoundScorer]:
    """Return the name of the candidate meta-feature whose maximum picks best, and its scorer."""
    targets = compute_ranking_targets(rounds.gains)
    index = np.take_along_axis(targets, rounds.candidates.argmax(axis=1), axis=1).mean(0).argmax()
    return names.candidate[index], lambda other_rounds: other_rounds.candidates[..., index]


def score_rounds(ranker: Ranker, rounds: RecordedRounds, names: MetaFeatureNames) -> np.ndarray:
    """Return the (n_rounds, n_candidates) scores that `ranker` gives to `rounds`."""
    return np.stack([ranker.score(rounds.get_features(i, names)) for i in range(len(rounds))])


def compare_regrets(
    model: RoundScorer,
    baselines: Mapping[str, RoundScorer],
    shards: Sequence[Shard],
    names: MetaFeatureNames,
) -> dict[str, dict[str, Any]]:
    """Compare the top-1 regret of `model` with that of each baseline, on held-out `shards`.

    A run's rounds share its labels, and a family's runs share its rows, so a family counts once.
    """
    regrets = defaultdict(list)
    for shard in shards:
        rounds = shard.load(names)
        scores = (scorer(rounds) for scorer in (model, *baselines.values()))
        metrics = (compute_ranking_metrics(values, rounds.gains) for values in scores)
        regrets[shard.family].append([values["top1_regret"] for values in metrics])
    means = np.transpose([np.mean(family_rows, axis=0) for family_rows in regrets.values()])
    return {
        name: compare_with_baseline(means[0], baseline_means, "top-1 regret", "held-out families")
        for name, baseline_means in zip(baselines, means[1:], strict=True)
    }


def compare_with_baseline(
    model_errors: ArrayLike, baseline_errors: ArrayLike, metric: str, units: str
) -> dict[str, Any]:
    """Compare two models' errors on the same tables or tasks, as a checkpoint stores that.

    `metric` names the error, and `units` the independent cases, in the plural. A unit with an
    error that is not finite is dropped. "ours" and "theirs" are the model's and the baseline's
    means, or None if no unit is left. "interval" bounds their difference, or is None if fewer than
    two are left.
    """
    errors = np.array([model_errors, baseline_errors], dtype=float)
    errors = errors[:, np.isfinite(errors).all(axis=0)]
    n_units = errors.shape[1]
    means = errors.mean(axis=1).tolist() if n_units else [None, None]
    interval = None
    if n_units > 1:
        interval = list(paired_tests.compute_paired_difference(*map(pd.Series, errors))[1:])
    description = {"metric": metric, "units": units, "n_units": n_units}
    return description | {"ours": means[0], "theirs": means[1], "interval": interval}


def describe_comparisons(training: Mapping[str, Any]) -> list[str]:
    """Return a verdict, as text, for each comparison in a checkpoint's `training` record."""
    names = _DISPLAY_NAMES | {RULE: f"{_DISPLAY_NAMES[RULE]}, {training.get('rule')}"}
    return [_describe(names[key], value) for key, value in training.get("comparisons", {}).items()]


def _describe(baseline: str, comparison: Mapping[str, Any]) -> str:
    """Return the verdict on one result of `compare_with_baseline`, with its interval."""
    metric, units, n_units = comparison["metric"], comparison["units"], comparison["n_units"]
    if not n_units:
        return f"It cannot be compared with the {baseline}: no validation {metric} is finite."
    model_error, baseline_error = comparison["ours"], comparison["theirs"]
    low, high = comparison["interval"] or (np.nan, np.nan)
    error_reduction = paired_tests.PairedDifference(baseline_error - model_error, -high, -low)
    verdict = f"In validation it {error_reduction.format_verdict(baseline)}"
    verdict += f": {metric} {model_error:.5f} against {baseline_error:.5f}."
    if not comparison["interval"]:
        return f"{verdict} Measuring the noise takes two or more {units}."
    interval = f"the {paired_tests.COMPARISON_LEVEL:.0%} interval of the difference"
    return f"{verdict} Over {n_units} {units}, {interval} is {low:+.2g} to {high:+.2g}."
