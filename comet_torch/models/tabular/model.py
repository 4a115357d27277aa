"""The default model without text: a weighted geometric mean of the teacher and the ensemble."""

from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from comet_torch.models.base import Model, cached_method
from comet_torch.models.dataset import RandomStream, TrainingTable
from comet_torch.models.distilled.distillation import FAST_BUDGET, MLPTargets, TransferSet, distill
from comet_torch.models.distilled.model import SavedModel
from comet_torch.models.tabular.ensemble import Ensemble
from comet_torch.models.tabular.prior_shift import estimate_class_weights
from comet_torch.models.tabular.teacher import MAX_CONTEXT_LABELS
from comet_torch.preprocessing.target_types import MULTICLASS
from comet_torch.preprocessing.transforms import Features
from comet_torch.preprocessing.type_inference import TypedTable
from comet_torch.utils.parallel import preserve_warning_filters
lazy from comet_torch.models.tabular.teacher.inference import TeacherClassifier
lazy from comet_torch.models.tabular.teacher.network import TeacherNetwork, load_teacher

MAX_TEACHER_CLASSES = 30  # Each class costs one context. With more, the ensemble predicts alone.
# With more rows to predict, training and running a distilled model takes half the time.
MAX_UNDISTILLED_ROWS = 30_000
_N_TRANSFER_ROWS, _N_TRANSFER_CHUNKS = 9_600, 3  # The chunks bound the teacher's memory.
_MAX_TEACHER_WEIGHT = 0.75  # Chosen on the tuning suite, where 0.6 to 0.8 perform equally.
_EPSILON = 1e-12
_DIGEST_BYTES = 16  # Long enough that collisions are negligible.

#: A checkpoint path or a network to use in place of the shipped teacher, or None.
type TeacherSource = str | PathLike | TeacherNetwork | None


def blend_proba(first: np.ndarray, second: np.ndarray, weight: float) -> np.ndarray:
    """Return the normalized geometric mean of two probability matrices, `weight` on the first."""
    powers = (first + _EPSILON) ** weight, (second + _EPSILON) ** (1 - weight)
    return MULTICLASS.reweight_proba(*powers)


def hash_row(row_bytes: bytes) -> bytes:
    """Return a digest that identifies a row by its content."""
    return blake2b(row_bytes, digest_size=_DIGEST_BYTES).digest()


def _hash_rows(features: Features) -> list[bytes]:
    return [hash_row(row.tobytes()) for row in features.values]


class TabularModel(Model):
    """Blends the pretrained teacher with a supervised ensemble, and corrects for prior shift.

    Each component is trained on the first call that needs it.

    Attributes
    ----------
    teacher_weight : the teacher's exponent in the blend, which falls as labels become plentiful
    pool_predictions : each component's predictions for the pool
    """

    def __init__(self, table: TrainingTable, teacher: TeacherSource = None) -> None:
        self.table, self.featurizer = table, table.featurizer
        if isinstance(teacher, str | PathLike):
            teacher = load_teacher(Path(teacher)) if teacher else None
        self.custom_teacher = teacher
        self._seed = int(RandomStream.MODEL.create_rng(table.seed).integers(2**30))
        decay = (MAX_CONTEXT_LABELS / max(len(table.targets), MAX_CONTEXT_LABELS)) ** 0.5
        uses_teacher = table.n_classes <= MAX_TEACHER_CLASSES
        self.teacher_weight = _MAX_TEACHER_WEIGHT * decay if uses_teacher else 0.0
        self.pool_predictions = ComponentPredictions(self, table.pool_features)

    @cached_method
    def fit_teacher(self) -> TeacherClassifier:
        """Return the teacher, bound to this table's rows on the first call."""
        with preserve_warning_filters:  # Importing torch adds filters.
            return TeacherClassifier(self.table, self._seed, self.custom_teacher)

    @cached_method
    def fit_ensemble(self) -> Ensemble:
        """Return the ensemble, trained on the first call."""
        return Ensemble(self.table.labeled_features, self.table.targets, self._seed)

    @cached_method
    def compute_class_weights(self) -> np.ndarray:
        """Return (n_classes,) factors that correct for labels collected with class quotas."""
        pool, ensemble = self.pool_predictions, self.fit_ensemble()
        pool_proba = pool.predict_ensemble()
        return estimate_class_weights(ensemble, self.table, pool_proba, pool.predict_blend)

    def fit(self) -> None:
        """Train both components. The teacher predicts the pool only when that is needed."""
        self.compute_class_weights()
        if self.teacher_weight:
            self.fit_teacher().encode_contexts()

    def distill_if_large(self, typed_table: TypedTable) -> SavedModel | None:
        """Return `distill(typed)` if that is faster than predicting the rows outside the pool."""
        n_rows = len(typed_table.frame) - len(self.table.row_indices)
        is_large = n_rows > self._scale_count(MAX_UNDISTILLED_ROWS)
        return self.distill(typed_table) if is_large else None

    def distill(self, typed_table: TypedTable) -> SavedModel:
        """Return a distilled model, trained on the pool and more random rows of `typed_table`."""
        table, n_rows = self.table, self._scale_count(_N_TRANSFER_ROWS)
        shuffled = np.random.default_rng(table.seed).permutation(len(typed_table.frame))
        rows = pd.unique(np.append(table.pool_indices, shuffled[:n_rows]))[:n_rows]
        frame = typed_table.parsed_frame.iloc[rows]
        features = self.featurizer.transform(frame)
        chunks = np.array_split(np.arange(len(rows)), _N_TRANSFER_CHUNKS)
        proba = np.vstack([self.predict_proba(features.take(chunk)) for chunk in chunks])
        # The encoder orders the columns by their content, so that the table's order has no effect.
        columns = pd.unique(self.featurizer.encoder.source_indices)
        transfer_set = TransferSet(frame, typed_table.schema, columns)
        budget = replace(FAST_BUDGET, n_mlp_steps=self._scale_count(FAST_BUDGET.n_mlp_steps))
        return distill(transfer_set, budget, table.seed, MLPTargets(frame, proba))

    def _scale_count(self, count: int) -> int:
        """Halve `count` for two classes, where half the rows and steps measured as accurate."""
        return count // 2 if self.table.n_classes == 2 else count

    @cached_property
    def _pool_index_by_hash(self) -> dict[bytes, int]:
        return {key: index for index, key in enumerate(_hash_rows(self.table.pool_features))}

    def predict_pool(self) -> np.ndarray:
        """Return the pool's (n_pool, n_classes) probabilities."""
        proba = self.pool_predictions.predict_blend()
        return MULTICLASS.reweight_proba(proba, self.compute_class_weights())

    def predict_proba(self, features: Features) -> np.ndarray:
        """Return (n_rows, n_classes) probabilities.

        Pool rows reuse the pool's predictions, unless predicting the whole pool costs far more.
        """
        pool = self.pool_predictions
        indices = np.array([self._pool_index_by_hash.get(key, -1) for key in _hash_rows(features)])
        proba, pool_mask = np.empty((len(indices), self.table.n_classes)), indices >= 0
        pool_mask &= pool.is_computed or 2 * pool_mask.sum() > len(self.table.pool_indices)
        if pool_mask.any():
            proba[pool_mask] = pool.predict_blend()[indices[pool_mask]]
        if not pool_mask.all():
            new_rows = ComponentPredictions(self, features.take(~pool_mask))
            proba[~pool_mask] = new_rows.predict_blend()
        return MULTICLASS.reweight_proba(proba, self.compute_class_weights())

    def predict_out_of_fold(self, features: Features, fold_indices: np.ndarray) -> np.ndarray:
        """Return the blend of the components' out-of-fold probabilities, without class weights."""
        teacher_proba = proba = self.fit_ensemble().predict_out_of_fold(features, fold_indices)
        if self.teacher_weight:
            teacher_proba = self.fit_teacher().predict_out_of_fold(features, fold_indices)
        return blend_proba(teacher_proba, proba, self.teacher_weight)


@dataclass
class ComponentPredictions:
    """The (n_rows, n_classes) probabilities of each component of `model`, each computed once.

    `is_computed` becomes true once `predict_blend` has run.
    """

    model: TabularModel
    features: Features
    is_computed: bool = False

    @cached_method
    def predict_base_scores(self) -> np.ndarray:
        """Return the (n_estimators, n_rows, n_targets) scores of the base estimators."""
        return self.model.fit_ensemble().predict_base_scores(self.features.take(slice(None)))

    @cached_method
    def predict_ensemble(self) -> np.ndarray:
        """Return the ensemble's probabilities."""
        if not len(self.features.values):
            return np.zeros((0, self.model.table.n_classes))
        return self.model.fit_ensemble().combine_scores(self.predict_base_scores())

    @cached_method
    def predict_teacher(self) -> np.ndarray:
        """Return the teacher's probabilities, or the ensemble's if the teacher has no weight."""
        if not (self.model.teacher_weight and len(self.features.values)):
            return self.predict_ensemble()
        return self.model.fit_teacher().predict_proba(self.features, self.predict_ensemble())

    @cached_method
    def predict_blend(self) -> np.ndarray:
        """Return the blended probabilities, without the model's class weights."""
        teacher_proba, self.is_computed = self.predict_teacher(), True
        return blend_proba(teacher_proba, self.predict_ensemble(), self.model.teacher_weight)
