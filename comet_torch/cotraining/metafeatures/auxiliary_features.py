"""The committee and teacher families, which use those models' probabilities as soft labels.

Each function returns a family's meta-features of the round, of the rows and of the candidates.
"""

import numpy as np
from scipy.special import logit

from comet_torch.cotraining.metafeatures.score_change import ScoreChange
from comet_torch.cotraining.metafeatures.statistics import EPSILON, compute_mean, standardize
from comet_torch.learners.candidates import Candidates
from comet_torch.learners.state import EnsemblePredictions

_MAX_PROBA = 0.999


def compute_ensemble_features(ensemble: EnsemblePredictions, change: ScoreChange) -> list[dict]:
    """Return the committee family: the ensemble's quality and its support for the pseudo-labels."""
    sample, candidates = change.sample_indices, change.candidates
    proba, blended_proba = ensemble.proba, ensemble.blended_proba
    sample_scores = ensemble.member_scores[:, sample]
    weighted_scores = ensemble.member_weights @ sample_scores
    round_features = {
        "auc_best": ensemble.member_aucs.max(),
        "auc_mean": ensemble.member_aucs.mean(),
        "auc_sd": ensemble.member_aucs.std(),
        "weight_max": ensemble.member_weights.max(),
        "member_agreement": weighted_scores.std(),
        "confidence": np.abs(2 * proba[sample] - 1).mean(),
        "learner_correlation": (change.z_scores[2] * standardize(weighted_scores)).mean(),
    }

    label_proba = _compute_label_proba(proba, candidates)
    margins = (2 * candidates.labels - 1) * ensemble.member_scores[:, candidates.rows]
    row_features = {
        "support": label_proba,
        "refined_support": _compute_label_proba(blended_proba, candidates),
        "log_doubt": np.log(1.01 - label_proba),
        "member_support_mean": margins.mean(axis=0),
        "member_support_min": margins.min(axis=0),
        "member_support_sd": margins.std(axis=0),
    }

    pool = slice(change.state.problem.n_labeled, None)
    cost = change.compute_auc_cost(proba[sample])
    slope = change.compute_auc_slope(pool, proba[pool])
    blended_slope = change.compute_auc_slope(pool, blended_proba[pool])
    references = weighted_scores, sample_scores.mean(axis=0), blended_proba[sample]
    weighted_gain, unweighted_gain, blended_gain = change.compute_correlation_gains(*references)
    candidate_features = {
        "expected_auc_gain": slope - cost,
        "refined_auc_gain": blended_slope - cost,
        "cautious_auc_gain": blended_slope - 2 * cost,
        "expected_auc_slope": slope,
        "expected_auc_cost": cost,
        "correlation_gain": weighted_gain,
        "unweighted_correlation_gain": unweighted_gain,
        "refined_correlation_gain": blended_gain,
    }
    return [round_features, row_features, candidate_features | _count_errors(proba, candidates)]


def compute_teacher_features(proba: np.ndarray, change: ScoreChange) -> list[dict]:
    """Return the teacher family: the teacher's confidence, and its lead over the learners."""
    state, candidates, sample_proba = change.state, change.candidates, proba[change.sample_indices]
    sample_logits = _compute_clipped_logits(sample_proba)
    scores = np.vstack([change.z_scores, sample_proba])
    *view_aucs, learner_auc, teacher_auc = _compute_expected_aucs(scores, sample_proba)
    round_features = {
        "confidence": compute_mean(np.abs(2 * sample_proba - 1)),
        "share_gap": abs(compute_mean(sample_proba) - state.problem.prior),
        "expected_auc": teacher_auc,
        "log_headroom": np.log(teacher_auc - learner_auc + 1e-3),
        "view_auc_gap": abs(view_aucs[0] - view_aucs[1]),
        "learner_correlation": compute_mean(change.z_scores[2] * standardize(sample_logits)),
    }

    label_proba, rows = _compute_label_proba(proba, candidates), candidates.rows
    logit_gaps = _compute_clipped_logits(proba[rows]) - state.logits[:, rows]
    margins = (2 * candidates.labels - 1) * logit_gaps  # A pseudo-label may correct either view.
    row_features = {
        "support": label_proba,
        "log_doubt": np.log(1.01 - label_proba),
        "least_lead": np.arcsinh(margins.min(axis=0)),
        "greatest_lead": np.arcsinh(margins.max(axis=0)),
    }

    pool = slice(state.problem.n_labeled, None)
    slope, cost = change.compute_auc_slope(pool, proba[pool]), change.compute_auc_cost(sample_proba)
    proba_gain, logit_gain = change.compute_correlation_gains(sample_proba, sample_logits)
    candidate_features = {
        "expected_auc_gain": slope - cost,
        "cautious_auc_gain": slope - 2 * cost,
        "expected_auc_slope": slope,
        "expected_auc_cost": cost,
        "correlation_gain": proba_gain,
        "logit_correlation_gain": logit_gain,
    }
    return [round_features, row_features, candidate_features | _count_errors(proba, candidates)]


def _compute_label_proba(proba: np.ndarray, candidates: Candidates) -> np.ndarray:
    """Return the probability of each proposed row's pseudo-label, from that of class 1."""
    return 1 - np.abs(candidates.labels - proba[candidates.rows])


def _count_errors(proba: np.ndarray, candidates: Candidates) -> dict[str, np.ndarray]:
    """Return each candidate's expected error count and its highest error probability."""
    error_proba = 1 - _compute_label_proba(proba, candidates)[candidates.member_indices]
    return {
        "expected_errors": error_proba.sum(axis=0) * candidates.adds_mask,
        "greatest_doubt": error_proba.max(axis=0) * candidates.adds_mask,
    }


def _compute_clipped_logits(proba: np.ndarray) -> np.ndarray:
    return logit(proba.clip(1 - _MAX_PROBA, _MAX_PROBA))


def _compute_expected_aucs(scores: np.ndarray, proba: np.ndarray) -> np.ndarray:
    """Return the AUC of each row of `scores`, with `proba` as soft labels."""
    positives = proba[scores.argsort(axis=1)]
    negatives_below = (1 - positives).cumsum(axis=1) - (1 - positives)
    return (positives * negatives_below).sum(axis=1) / (proba.sum() * (1 - proba).sum() + EPSILON)
