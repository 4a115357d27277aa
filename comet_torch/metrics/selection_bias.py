"""Test labeled rows for selection bias, and select those that may evaluate the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import chi2, chi2_contingency, norm, rankdata
from sklearn.utils.extmath import randomized_svd

from comet_torch.metrics.inputs import BiasTestResult, HeldOutLabels
from comet_torch.metrics.intervals import MIN_SAMPLE_SIZE
from comet_torch.preprocessing.transforms import compute_squared_distances

# Each test's two-sided significance level, chosen on the tuning suite. Together the tests reject
# about 5% of random samples.
_TEST_LEVELS = frozendict(
    priors=0.018, confidence=0.006, distance=0.0002, columns=0.001, region=0.008
)
# For the comparison of the user-selected labels with the sampled ones.
_COMPARISON_SIGNIFICANCE_LEVEL, _MIN_COMPARED_COUNT = 0.05, 10
_N_PRINCIPAL_AXES = 6
_MAX_TIED_FRACTION = 0.9  # With more ties, a column's mean rank is far from normally distributed.
# Class counts that are multiples of 10 suggest a quota, which a model this weak could not detect.
_QUOTA_MULTIPLE, _MIN_SEPARATION = 10, 0.12


class EvaluationSet(NamedTuple):
    """The labeled rows from which the metrics are estimated.

    Attributes
    ----------
    mask : (n_labeled,)
    n_sampled : how many of these rows were drawn at random
    bias : the selection bias for which other labeled rows are excluded, or None
    """

    mask: np.ndarray
    n_sampled: int
    bias: str | None


@dataclass(frozen=True)
class CrossValidatedRows:
    """The labeled rows followed by comparison rows, each predicted without its fold's labels.

    Attributes
    ----------
    y_true : (n_labeled,) class indices, in which every class occurs
    encoded_features : (n_rows, n_features)
    rescaled_features : (n_rows, n_features) in the space of the nearest-neighbor search
    fold_indices : (n_rows,)
    proba : (n_rows, n_classes)
    """

    y_true: np.ndarray
    encoded_features: np.ndarray
    rescaled_features: np.ndarray
    fold_indices: np.ndarray
    proba: np.ndarray


def select_evaluation_set(labeled: HeldOutLabels, classes: list[Any]) -> EvaluationSet:
    """Return the sampled rows, and the user-selected rows unless a test finds them biased.

    The rows of a partial sample are tested too. `get_basis` decides if the set is large enough.
    """
    user_mask, sampled_mask, reasons = labeled.user_selected_mask, labeled.drawn_mask, []
    sample_bias = _describe_rejected_tests(labeled.partial_sample_tests)
    # Fewer rows give no estimate in any case, and are too few to test.
    if sampled_mask.sum() >= MIN_SAMPLE_SIZE and sample_bias:
        sampled_mask = labeled.sampled_mask
        reasons.append(f"the sampled rows that have a label {sample_bias}")
    if user_mask.any() and (bias := _describe_user_bias(labeled, sampled_mask, classes)):
        user_mask = np.zeros_like(user_mask)
        reasons.append(f"the rows that you picked yourself {bias}")
    sampled_count = int(sampled_mask.sum())
    return EvaluationSet(user_mask | sampled_mask, sampled_count, "; ".join(reasons) or None)


def _describe_user_bias(
    labeled: HeldOutLabels, sampled_mask: np.ndarray, classes: list[Any]
) -> str | None:
    """Return how the user-selected rows differ from the table or the sample, or None."""
    y_true, user_mask = labeled.y_true, labeled.user_selected_mask
    # No test can detect a class that has no label, but one drawn row of that class reveals it.
    if len(missing_indices := np.setdiff1d(y_true[labeled.drawn_mask], y_true[user_mask])):
        return f"lack the class {classes[missing_indices[0]]!r}, which a sampled row has"
    bias = _describe_rejected_tests(labeled.user_selected_tests)
    if bias or sampled_mask.sum() < _MIN_COMPARED_COUNT:
        return bias
    compared_mask = user_mask | sampled_mask
    for values, description in [
        (y_true, "have other class shares than the sampled rows"),
        (labeled.correct_mask, "are predicted rightly at another rate than the sampled rows"),
    ]:
        counts = pd.crosstab(values[compared_mask], user_mask[compared_mask])
        if chi2_contingency(counts).pvalue < _COMPARISON_SIGNIFICANCE_LEVEL:
            return description
    return None


def _describe_rejected_tests(tests: list[BiasTestResult]) -> str | None:
    """Describe the most significant test that rejects, and that of the class priors if it does."""
    rejected = [test for test in tests if test.p_value < _TEST_LEVELS.get(test.test_name, 1)]
    # The region test has the least specific description, so it comes last.
    rejected.sort(key=lambda test: (test.test_name == "region", test.p_value))
    reported = [test for test in rejected if test is rejected[0] or test.test_name == "priors"]
    return ", and ".join(test.description for test in reported) or None


def run_bias_tests(
    rows: CrossValidatedRows, classes: list[Any], column_names: Sequence[Any]
) -> list[BiasTestResult]:
    """Compare the labeled rows with the other rows, and return every test, significant or not."""
    n_labeled = len(rows.y_true)
    return [
        _test_class_priors(rows.proba, rows.y_true, classes),
        _test_confidence(rows.proba.max(axis=1), n_labeled),
        _test_neighbor_distance(rows, n_labeled),
        _test_columns(rows.encoded_features, n_labeled, column_names),
        _test_region(rows.rescaled_features, n_labeled),
        *_detect_untestable_quota(rows.proba[:n_labeled], rows.y_true),
    ]


def _compute_z_scores(scores: np.ndarray, n_labeled: int) -> np.ndarray:
    """Return the two-sample z-score of the first `n_labeled` rows of `scores` against the rest."""
    standard_error = scores.std(axis=0) * np.sqrt(1 / n_labeled + 1 / (len(scores) - n_labeled))
    difference = scores[:n_labeled].mean(axis=0) - scores[n_labeled:].mean(axis=0)
    return difference / (standard_error + 1e-9)


def _compute_p_value(z_score: Any, n_tests: int = 1) -> float:
    """Return the two-sided p-value of `z_score`, with the Bonferroni correction for `n_tests`."""
    return float(2 * n_tests * norm.sf(abs(z_score)))


def _test_class_priors(proba: np.ndarray, y_true: np.ndarray, classes: list[Any]) -> BiasTestResult:
    """Test whether each class has the same mean probability in the labeled and the other rows."""
    z_scores, n_tests = _compute_z_scores(proba, len(y_true)), 1
    if len(classes) > 2:
        # A rare class's probability is heavy-tailed, and a few extra labels reach that tail. With
        # the table's standard deviation alone, a third of random samples of 77 classes failed.
        z_scores /= np.maximum(1, proba[: len(y_true)].std(axis=0) / (proba.std(axis=0) + 1e-9))
        n_tests = len(classes)
    class_index = int(z_scores.argmax())
    description = (
        f"are {np.mean(y_true == class_index):.0%} {classes[class_index]!r}, which looks rarer in "
        "the other rows, as after a quota or a search for that class"
    )
    return BiasTestResult("priors", _compute_p_value(np.abs(z_scores).max(), n_tests), description)


def _test_confidence(confidence: np.ndarray, n_labeled: int) -> BiasTestResult:
    """Run a rank-sum test on the model's confidence."""
    z_score = _compute_z_scores(rankdata(confidence), n_labeled)
    description = f"are {'easier' if z_score > 0 else 'harder'} to classify than the other rows"
    return BiasTestResult("confidence", _compute_p_value(z_score), description)


def _test_neighbor_distance(rows: CrossValidatedRows, n_labeled: int) -> BiasTestResult:
    """Run a rank test on the distance to the nearest labeled row of another fold.

    Savage scores emphasize large distances, which the rows of a class without labels have.
    """
    features = rows.rescaled_features
    distances = compute_squared_distances(features, features[:n_labeled])
    distances[rows.fold_indices[:, None] == rows.fold_indices[:n_labeled]] = np.inf
    savage_scores = -np.log1p(-rankdata(distances.min(axis=1)) / (len(distances) + 1))
    description = "are more unusual than the other rows"
    if (z_score := _compute_z_scores(savage_scores, n_labeled)) < 0:
        description = (
            "are more like each other than like the other rows, as when they repeat a few cases or "
            "leave out a class"
        )
    return BiasTestResult("distance", _compute_p_value(z_score), description)


def _test_columns(features: np.ndarray, n_labeled: int, names: Sequence[Any]) -> BiasTestResult:
    """Run a rank-sum test on each feature, and report the most significant one."""
    tested_mask = (features == np.median(features, axis=0)).mean(axis=0) < _MAX_TIED_FRACTION
    z_scores = _compute_z_scores(rankdata(features, axis=0), n_labeled)
    z_scores = np.where(tested_mask, np.abs(z_scores), 0)
    name, n_tests = names[int(z_scores.argmax())], max(1, int(tested_mask.sum()))
    description = f"differ from the other rows in {name!r}, as the top of a sorted file would"
    return BiasTestResult("columns", _compute_p_value(z_scores.max(), n_tests), description)


def _test_region(features: np.ndarray, n_labeled: int) -> BiasTestResult:
    """Run Hotelling's test along the leading principal axes."""
    centered = (features - features.mean(axis=0)).astype(np.float64)
    n_axes = min(_N_PRINCIPAL_AXES, *features.shape)
    scores, singular_values, _ = randomized_svd(centered, n_axes, random_state=0)
    z_scores = _compute_z_scores(scores[:, singular_values >= 1e-3 * singular_values[0]], n_labeled)
    description = "lie in one part of the table, as when a class or a kind of row has no label"
    return BiasTestResult("region", float(chi2.sf(z_scores @ z_scores, len(z_scores))), description)


def _detect_untestable_quota(proba: np.ndarray, y_true: np.ndarray) -> list[BiasTestResult]:
    """Return a rejection if the class counts suggest a quota and the model is too weak to test it.

    Equal counts pass, because the accuracy then hardly depends on the table's class priors.
    """
    counts, one_hot = np.bincount(y_true), np.eye(proba.shape[1], dtype=bool)[y_true]
    separation = np.mean(proba.mean(axis=0, where=one_hot) - proba.mean(axis=0, where=~one_hot))
    if (counts % _QUOTA_MULTIPLE).any() or not np.ptp(counts) or separation >= _MIN_SEPARATION:
        return []
    description = (
        f"have round class counts ({', '.join(map(str, counts))}), as from a quota, and the "
        "columns say too little to check them against the other rows"
    )
    return [BiasTestResult("round counts", _TEST_LEVELS["priors"], description)]
