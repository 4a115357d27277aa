"""The dataset and score distribution families, which have one value per round."""

import numpy as np
from scipy.special import ndtr

from comet_torch.cotraining.metafeatures import statistics as stats
from comet_torch.cotraining.metafeatures.statistics import SAMPLE_SIZE, compute_mean
from comet_torch.learners.lookahead import sigmoid
from comet_torch.learners.state import Problem, State

_PERCENTILES = (10, 50, 90)
_THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)
_MAX_CORRELATED_COLUMNS = 24


def compute_table_features(
    values: np.ndarray, view_sizes: list[int], nominal_fraction: float, missing_fraction: float
) -> dict[str, float]:
    """Return the dataset features that need no labels. `view_sizes` counts original columns."""
    correlations = _compute_absolute_correlations(values[-SAMPLE_SIZE:])
    return {
        "log_columns": np.log(sum(view_sizes)),
        "log_encoded_columns": np.log(values.shape[1]),
        "nominal_share": nominal_fraction,
        "missing_share": missing_fraction,
        "correlation_mean": correlations.mean(),
        "correlation_max": correlations.max(),
        "smaller_view_share": min(view_sizes) / sum(view_sizes),
    }


def compute_dataset_features(problem: Problem) -> dict[str, float]:
    """Return the dataset family: the table's features, its row counts and its class balance."""
    return problem.dataset_features | {
        "log_given": np.log(problem.n_labeled),
        "log_pool": np.log(len(problem.pool)),
        "minority_share": min(problem.prior, 1 - problem.prior),
    }


def compute_distribution_features(state: State) -> dict[str, float | np.ndarray]:
    """Return statistics of the pool's scores, for each view and for their combination.

    A score is the probability of the minority class, so that the class order has no effect.
    """
    problem, sample = state.problem, state.problem.pool[:SAMPLE_SIZE]
    sign = 1 if problem.prior <= 0.5 else -1
    snapshots = state, state.first, state.previous
    logits = np.array([snapshot.logits.take(sample, axis=1) for snapshot in snapshots])
    combined = stats.append_combined(logits.swapaxes(0, 1))
    proba, first, previous = sigmoid(sign * combined).swapaxes(0, 1)
    z, mean, sd = stats.compute_moments(proba)
    per_view = {"mean": mean, "sd": sd} | _compute_shape_statistics(proba, z)
    for since, difference in (("first", proba - first), ("last", proba - previous)):
        _, mean, sd = stats.compute_moments(difference)
        per_view[f"change_since_{since}"] = compute_mean(np.abs(difference))
        # The paired t statistic over sqrt(n_rows), which makes it independent of the pool size.
        per_view[f"t_since_{since}"] = np.arcsinh(mean / (sd + stats.EPSILON))
    features = {
        f"{view}_{name}": value
        for name, values in per_view.items()
        for view, value in zip(("view0", "view1", "combined"), values.tolist(), strict=True)
    }
    confident = problem.values[sample[np.abs(proba[2] - 0.5).argsort()[-(len(sample) // 4) :]]]
    labeled_proba = sigmoid(state.logits[:, : problem.n_labeled].sum(axis=0))
    return features | {
        "view_correlation": compute_mean(z[0] * z[1]),
        "view_agreement": compute_mean((proba[0] > 0.5) == (proba[1] > 0.5)),
        "confident_correlation": compute_mean(_compute_absolute_correlations(confident)),
        "given_error": compute_mean(np.abs(labeled_proba - problem.initial_labels)),
        "log_round": np.log1p(state.round),
        "pseudo_label_share": 1 - problem.n_labeled / len(state.rows),
    }


def _compute_shape_statistics(proba: np.ndarray, z: np.ndarray) -> dict[str, np.ndarray]:
    """Return the skew, kurtosis, percentiles and cumulative histogram of each row of `proba`."""
    n_rows, squared = proba.shape[1], z * z
    ordered, uniform = np.sort(proba), (np.arange(n_rows) + 0.5) / n_rows
    cumulative = np.array([scores.searchsorted(_THRESHOLDS) for scores in ordered]).T / n_rows
    return {
        "skew": np.arcsinh(compute_mean(squared * z)),
        "kurtosis": np.log1p(compute_mean(squared * squared)),
        # Kolmogorov-Smirnov distances
        "from_uniform": np.abs(ordered - uniform).max(axis=1),
        "from_normal": np.abs(ndtr(np.sort(z)[:, ::4]) - uniform[::4]).max(axis=1),
        **{f"q{percent}": ordered[:, percent * n_rows // 100] for percent in _PERCENTILES},
        # The cumulative histogram is also the class ratio at each threshold.
        **{f"below_{threshold}": cumulative[index] for index, threshold in enumerate(_THRESHOLDS)},
    }


def _compute_absolute_correlations(values: np.ndarray) -> np.ndarray:
    """Return the absolute Pearson correlations among an evenly spaced subset of the columns."""
    step = -(-values.shape[1] // _MAX_CORRELATED_COLUMNS)
    z = stats.standardize(np.ascontiguousarray(values[:, ::step].T))
    if len(z) == 1:
        return np.zeros(1)
    return np.abs(z @ z.T)[~np.eye(len(z), dtype=bool)] / len(values)
