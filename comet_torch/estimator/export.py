"""Distill a fitted model into one that can be saved, and certify its confidence threshold."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.isotonic import IsotonicRegression
from sklearn.neighbors import NearestNeighbors

from comet_torch.estimator.assessment import assess_rows, build_population_labels
from comet_torch.estimator.fitted_table import FittedTable
from comet_torch.metrics.intervals import MIN_SAMPLE_SIZE
from comet_torch.models.dataset import SamplingMethod
from comet_torch.models.distilled import distillation
from comet_torch.models.distilled.distillation import EXPORT_BUDGET, MLPTargets, TransferSet
from comet_torch.models.distilled.model import UNREACHABLE_CONFIDENCE, SavedModel
from comet_torch.preprocessing.parsing import ValueFormat, is_numpy_number
from comet_torch.utils.parallel import limit_threads

_MAX_TRANSFER_ROWS = 8000
# The teacher's time grows with the number of classes, so more than 4 get half the synthetic rows.
_N_SYNTHETIC_ROWS, _MAX_FEW_CLASSES = 12_000, 4
_N_NEIGHBORS = 20
_DISTANT_FRACTION = 0.3  # Of the synthetic rows, which are paired with any row, not a neighbor.
_NEIGHBOR_SWAP_RATE, _DISTANT_SWAP_RATE = 0.5, 0.15  # The probability of taking the other's cell.
# With 500 rows, the fraction of rows above a threshold has a standard error of at most 2.2 points.
_CALIBRATION_FRACTION, _MAX_CALIBRATION_ROWS = 0.25, 500


type _ValueFormats = Mapping[Hashable, ValueFormat]


def export_model(
    fitted: FittedTable,
    formats: _ValueFormats = frozendict(),
    *,
    min_accuracy: float | None = None,
    min_confidence: float = 0.0,
) -> SavedModel:
    """Return an anonymized distilled model of `fitted`, which parses raw tables by itself.

    Its threshold is the higher of `min_confidence` and one certified for `min_accuracy`. `formats`
    are those of the columns that were parsed from text before the fit saw them.
    """
    rng = np.random.default_rng(fitted.table.seed)
    calibration_indices = _draw_calibration_rows(fitted, rng) if min_accuracy else np.zeros(0, int)
    indices = np.delete(np.arange(len(fitted.frame)), calibration_indices)[-_MAX_TRANSFER_ROWS:]
    with limit_threads(fitted.predictor.n_jobs):
        model = _distill_rows(fitted, indices, formats, rng)
        if min_accuracy:
            threshold = _certify_threshold(fitted, model, calibration_indices, min_accuracy)
            min_confidence = max(min_confidence, threshold)
    return replace(model, min_confidence=min_confidence, min_accuracy=min_accuracy)


def _distill_rows(
    fitted: FittedTable, indices: np.ndarray, formats: _ValueFormats, rng: np.random.Generator
) -> SavedModel:
    """Distill `fitted` on the rows of its frame at `indices`, with classes in the user's order."""
    predictor, text = fitted.predictor, fitted.model.describe_text()
    frame, seed = fitted.frame.iloc[indices], fitted.table.seed
    n_synthetic = _N_SYNTHETIC_ROWS // (1 if len(predictor.classes_) <= _MAX_FEW_CLASSES else 2)
    mlp_targets = logistic_targets = None
    if not text:
        rows = augment_rows(frame, fitted.table.features.rescaled[indices], n_synthetic, rng)
        mlp_targets = MLPTargets(rows, predictor.predict_unweighted(predictor.parse_table(rows)))
    else:
        text = replace(text, phrase_proba=predictor.reorder_classes(text.phrase_proba))
        proba = fitted.proba[fitted.table.row_indices[indices]]
        logistic_targets = distillation.LogisticTargets(proba, np.ones(len(indices), bool))
        if teacher := text.mlp_teacher:
            rows = augment_rows(frame, teacher.points[indices], n_synthetic, rng)
            proba = teacher.predict_proba(predictor.parse_table(rows).parsed_frame)
            mlp_targets = MLPTargets(rows, predictor.reorder_classes(proba))
    table = predictor.parse_table(frame)
    columns = np.intersect1d(predictor.required_indices, table.schema.used_indices)
    transfer_set = TransferSet(table.parsed_frame, table.schema, columns, text, frame, formats)
    model = distillation.distill(transfer_set, EXPORT_BUDGET, seed, mlp_targets, logistic_targets)
    return replace(model, classes_=predictor.classes_, decision_weights=predictor.decision_weights)


def augment_rows(
    frame: pd.DataFrame, points: np.ndarray, n_rows: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return `frame` followed by `n_rows` synthetic rows, as in MUNGE (Buciluǎ et al., 2006).

    Each mixes the cells of two rows of `frame`, which are mostly neighbors among their `points`.
    """
    n_neighbors = min(_N_NEIGHBORS, len(points) - 1)
    search = NearestNeighbors(n_neighbors=n_neighbors, algorithm="brute").fit(points)
    rows, synthetic = np.resize(np.arange(len(points)), n_rows), {}
    distant_mask = rng.random(n_rows) < _DISTANT_FRACTION
    distant_rows = rng.integers(len(points), size=n_rows)
    neighbor_rows = search.kneighbors()[1][rows, rng.integers(n_neighbors, size=n_rows)]
    partners = np.where(distant_mask, distant_rows, neighbor_rows)
    weights = np.where(distant_mask, 0, rng.random(n_rows))
    swap_rates = np.where(distant_mask, _DISTANT_SWAP_RATE, _NEIGHBOR_SWAP_RATE)
    for index, (_, column) in enumerate(frame.items()):
        swap_mask = rng.random(n_rows) < swap_rates
        synthetic[index] = cells = column.array.take(np.where(swap_mask, partners, rows))
        # A number with few distinct values may be a code, so it is swapped but not interpolated.
        if is_numpy_number(column.dtype) and column.nunique() > _N_NEIGHBORS:
            values = column.to_numpy(np.float64)
            with np.errstate(invalid="ignore"):
                mixed = values[rows] + weights * (values[partners] - values[rows])
            synthetic[index] = np.where(distant_mask | np.isnan(mixed), np.asarray(cells), mixed)
    synthetic_frame = pd.DataFrame(synthetic).set_axis(frame.columns, axis=1)
    return pd.concat([frame, synthetic_frame], ignore_index=True)


def _draw_calibration_rows(fitted: FittedTable, rng: np.random.Generator) -> np.ndarray:
    """Return random indices into `fitted.frame`, excluding rows that came from other files."""
    other_file_mask = fitted.table.targets.sampling_methods == SamplingMethod.OTHER_FILE
    indices = np.setdiff1d(np.arange(len(fitted.frame)), np.flatnonzero(other_file_mask))
    row_count = min(int(_CALIBRATION_FRACTION * len(indices)), _MAX_CALIBRATION_ROWS)
    return rng.choice(indices, row_count, replace=False)


def _certify_threshold(
    fitted: FittedTable, model: SavedModel, calibration_indices: np.ndarray, min_accuracy: float
) -> float:
    """Return the lowest confidence at which `model` is shown to reach `min_accuracy`.

    The fitted model's threshold does not carry over, since the two models' confidences differ. Nor
    can `model` be scored on the sampled labels, which it has learned through the fitted model. So
    the fitted model's probabilities replace the labels, on calibration rows that `model` was not
    trained on. The held-out sample corrects those probabilities, as in selective prediction.
    """
    if len(calibration_indices) < MIN_SAMPLE_SIZE:
        return UNREACHABLE_CONFIDENCE
    unlabeled_mask = fitted.labels.unlabeled_mask
    # A labeled row's probabilities are those of the folds that did not see its label.
    held_out_proba = build_population_labels(fitted, unlabeled_mask).held_out_proba
    fitted_proba = np.vstack([held_out_proba, fitted.proba[fitted.table.pool_indices]])
    proba = model.predict_unweighted(fitted.frame.iloc[calibration_indices])
    class_indices, confidence = model.predict_classes(proba)
    # The mapping onto the fitted model's scale is monotonic, so a threshold on it maps back.
    correct_proba = fitted_proba[calibration_indices, class_indices]
    expected_accuracy = IsotonicRegression().fit_transform(confidence, correct_proba)
    evidence = replace(assess_rows(fitted, unlabeled_mask).evidence, confidence=expected_accuracy)
    kept_mask = expected_accuracy >= evidence.promise(min_accuracy).min_confidence
    return float(confidence[kept_mask].min(initial=UNREACHABLE_CONFIDENCE))
