"""The instance, batch and look-ahead families, which describe candidates by the two learners."""

import numpy as np

from comet_torch.cotraining.metafeatures import statistics as stats
from comet_torch.cotraining.metafeatures.score_change import MIN_SD, ScoreChange
from comet_torch.cotraining.metafeatures.statistics import EPSILON, FeatureColumns, append_combined
from comet_torch.learners.candidates import CANDIDATE_SIZE, GROUPS, Candidates
from comet_torch.learners.lookahead import sigmoid
from comet_torch.learners.state import Problem
from comet_torch.preprocessing.transforms import compute_squared_distances

_MAX_NEIGHBORS = 1000


def compute_instance_features(change: ScoreChange) -> FeatureColumns:
    """Return one value per proposed row. A score is the probability of the row's pseudo-label."""
    state, candidates, lookaheads = change.state, change.candidates, change.lookaheads
    problem, rows, labels = state.problem, candidates.rows, candidates.labels
    sign = (2 * labels - 1).astype(np.float32)

    def name_by_role(name: str, values: np.ndarray) -> FeatureColumns:
        """Reorder values by view as those of the proposing view, the other view and both."""
        proposing, other = np.where(candidates.views == 0, values[:2], values[1::-1])
        roles = zip(("own", "other", "combined"), (proposing, other, *values[2:]), strict=False)
        return {f"{role}_{name}": column for role, column in roles}

    logits = append_combined(state.logits[:, rows])
    sorted_logits = np.sort(append_combined(state.logits[:, change.sample_indices]))
    ranks = np.stack(list(map(np.searchsorted, sorted_logits, logits, strict=True)))
    current, first, previous = (
        sigmoid(sign * append_combined(snapshot.logits[:, rows]))
        for snapshot in (state, state.first, state.previous)
    )
    deviations = np.abs(problem.values[rows])
    return {
        "label_is_rare": labels == (problem.prior <= 0.5),
        "label_share": 0.5 + sign * (problem.prior - 0.5),
        **name_by_role("score", current),
        **name_by_role("percentile", 0.5 + sign * (ranks / sorted_logits.shape[1] - 0.5)),
        **name_by_role("first_score", first),
        "last_change": current[2] - previous[2],
        **name_by_role("leverage", np.log1p(np.abs([view.leverage for view in lookaheads]))),
        **name_by_role("pull", np.abs([view.single_row_residuals for view in lookaheads])),
        "mean_deviation": np.log1p(deviations.mean(axis=1)),
        "max_deviation": np.log1p(deviations.max(axis=1)),
        **_compute_neighbor_features(problem, candidates),
    }


def _compute_neighbor_features(problem: Problem, candidates: Candidates) -> FeatureColumns:
    """Return each proposed row's distance to, and agreement with, the nearby labeled rows."""
    step = -(-problem.n_labeled // _MAX_NEIGHBORS)
    labeled = problem.values[: problem.n_labeled : step]
    distances = compute_squared_distances(problem.values[candidates.rows], labeled)
    distances = distances / (distances.mean() + EPSILON) + 0.01
    same_class_mask = candidates.labels[:, None] == problem.initial_labels[::step]
    nearest, farthest = distances.min(axis=1), distances.max()
    weights = np.exp(4 * (1 - distances / nearest[:, None]).clip(-15))
    nearest_other_class = np.where(same_class_mask, farthest, distances).min(axis=1)
    nearest_same_class = np.where(same_class_mask, distances, farthest).min(axis=1)
    return {
        "nearest_distance": np.log(nearest),
        "neighbor_agreement": (weights * same_class_mask).sum(axis=1) / weights.sum(axis=1),
        "nearest_margin": np.log(nearest_other_class / nearest_same_class),
    }


def _make_pair_weights() -> np.ndarray:
    """Return (3, 64) weights that average pairs within a view, across views and across classes."""
    view, label = np.repeat(GROUPS, 2, axis=0).T
    same_view, same_label = view[:, None] == view, label[:, None] == label
    within_view = same_view & same_label & ~np.eye(CANDIDATE_SIZE, dtype=bool)
    masks = np.reshape([within_view, ~same_view & same_label, ~same_label], (3, -1))
    return (masks / masks.sum(axis=1, keepdims=True)).astype(np.float32)


_PAIR_WEIGHTS = _make_pair_weights()


def compute_batch_features(change: ScoreChange, instance: FeatureColumns) -> FeatureColumns:
    """Return one value per candidate, aggregated from the `instance` features of its rows.

    The empty candidate has no rows, so it gets the mean of the candidates.
    """
    state, candidates = change.state, change.candidates
    proposing, other = instance["own_score"], instance["other_score"]
    row_scores = np.stack([proposing, other, instance["combined_score"], np.abs(proposing - other)])
    scores = row_scores.take(candidates.member_indices, axis=1)
    means = scores.sum(axis=1) / CANDIDATE_SIZE
    sd = np.sqrt(np.square(scores[2] - means[2]).sum(axis=0) / CANDIDATE_SIZE)

    values = state.problem.values[candidates.rows]
    distances = np.sqrt(compute_squared_distances(values, values))
    pairs = candidates.gather_pairs(distances / (distances.mean() + EPSILON))
    within_view, across_views, between_classes = _PAIR_WEIGHTS @ pairs.reshape(-1, len(candidates))

    pool_logits = state.logits.take(change.sample_indices, axis=1).sum(axis=0)
    _, pool_mean, pool_sd = stats.compute_moments(sigmoid(np.abs(pool_logits)))
    features = {
        "own_score_mean": means[0],
        "other_score_mean": means[1],
        "other_score_min": scores[1].min(axis=0),
        "score_mean": means[2],
        "score_sd": sd,
        "score_min": scores[2].min(axis=0),
        "disagreement_mean": means[3],
        "disagreement_max": scores[3].max(axis=0),
        "distance_within_view": within_view,
        "distance_across_views": across_views,
        "distance_between_classes": between_classes,
        "t_against_pool": (means[2] - pool_mean) / (np.hypot(sd, pool_sd) + 0.01),
    }
    if not candidates.adds_mask.all():
        for column in features.values():
            column[~candidates.adds_mask] = column.mean()
    return features


def compute_lookahead_features(change: ScoreChange) -> FeatureColumns:
    """Return one value per candidate: the paper's temporal-difference features.

    Changes are measured in standard deviations of the current scores.
    """
    problem, sample, moments = change.state.problem, change.sample_indices, change.second_moments
    sds, new_sds = change.current_sds + MIN_SD, change.new_sds
    variances = np.abs([moments[0], moments[1], moments[0] + moments[1] + 2 * moments[2]])
    rms = np.sqrt(variances) / sds[:, None]
    sign = 1 if problem.prior <= 0.5 else -1

    first_logits = change.state.first.linear_logits[:, sample]
    first_correlations = change.compute_correlations(append_combined(first_logits))
    new_correlation = change.view_covariance / (new_sds[0] * new_sds[1])
    correlation = change.scores[0] @ change.scores[1] / (len(sample) * sds[0] * sds[1])
    labeled = slice(problem.n_labeled)
    return {
        "view0_change": rms[0],
        "view1_change": rms[1],
        "combined_change": rms[2],
        "view0_shift": sign * change.shifts[0] / sds[0],
        "view1_shift": sign * change.shifts[1] / sds[1],
        "spread_gain": new_sds[2] / sds[2] - 1,
        "view_balance_gain": abs(np.log(new_sds[0] / new_sds[1])) - abs(np.log(sds[0] / sds[1])),
        "view_correlation_gain": new_correlation - correlation,
        "given_auc_gain": change.compute_auc_slope(labeled, problem.initial_labels),
        "first_auc_gain": change.compute_auc_slope(sample, sigmoid(first_logits.sum(axis=0))),
        "first_correlation": first_correlations[2, 2],
        "view0_first_correlation": first_correlations[0, 0],
        "view1_first_correlation": first_correlations[1, 1],
    }
