"""The input encoder and the MLP with which a distilled model scores numbers and categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from comet_torch.models.distilled.columns import N_SPECIAL_LEVELS, ColumnArrays, SavedColumn
from comet_torch.models.distilled.privacy import aggregate_values

#: The (n_inputs, n_outputs) weights and (n_outputs,) biases of a linear layer.
type Layer = tuple[np.ndarray, np.ndarray]

N_NUMBER_INPUTS = 3  # The z-score, the rank and the missing indicator.
_MAX_Z_SCORE = 6.0
_MAX_RANK = 1.7  # Uniform ranks in [-1.7, 1.7] have a variance of about 1.
_N_KNOTS = 31  # Chosen on the tuning suite.
_WINSORIZED_FRACTION = 0.005  # At either end, so that one outlier does not dominate the scale.
_SIGN_SCALE = 1e-9  # So small that the clipped z-score is the sign of the deviation.
_MAX_MAGNITUDE = 1e100  # Its square is still finite.


@dataclass(frozen=True)
class InputEncoder:
    """Encodes each number as a z-score, a rank and a missing indicator, and each category one-hot.

    Attributes
    ----------
    center, scale : (n_numbers,) the parameters of the z-scores
    knots : (n_numbers, n_knots) evenly spaced quantiles, without the minimum and maximum
    level_offsets : (n_nominal + 1,) the index of each nominal column's first indicator
    """

    center: np.ndarray
    scale: np.ndarray
    knots: np.ndarray
    level_offsets: np.ndarray

    @classmethod
    def fit(cls, arrays: ColumnArrays, columns: Sequence[SavedColumn], anonymize: bool) -> Self:
        """Fit the encoder to `arrays`. With `anonymize`, no statistic reveals a single cell."""
        center, scale = np.zeros((2, arrays.numbers.shape[1]))
        knots = np.zeros((len(center), _N_KNOTS))
        for index, values in enumerate(arrays.numbers.T):
            center[index], scale[index], knots[index] = _compute_statistics(values, anonymize)
        sizes = [N_SPECIAL_LEVELS + len(c.levels) for c in columns if c.kind == "nominal"]
        return cls(center, scale, knots, np.cumsum([0, *sizes]))

    def transform(self, arrays: ColumnArrays) -> tuple[np.ndarray, sparse.csr_array]:
        """Return the dense inputs of the numbers and the sparse indicators of the categories."""
        (n_rows, n_numbers), n_knots = arrays.numbers.shape, self.knots.shape[1]
        dense = np.empty((N_NUMBER_INPUTS, n_numbers, n_rows), np.float32)
        dense[2] = missing_mask = np.isnan(arrays.numbers.T)
        imputed = np.where(missing_mask, self.knots[:, n_knots // 2, None], arrays.numbers.T)
        z_scores = (imputed - self.center[:, None]) / self.scale[:, None]
        dense[0] = z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        ranks = np.linspace(-_MAX_RANK, _MAX_RANK, n_knots)
        for index, knots in enumerate(self.knots):
            dense[1, index] = np.interp(imputed[index], knots, ranks)
        indices = (arrays.levels + self.level_offsets[:-1]).ravel()
        row_offsets = np.arange(n_rows + 1) * arrays.levels.shape[1]
        ones, shape = np.ones(len(indices), np.float32), (n_rows, self.level_offsets[-1])
        return dense.reshape(-1, n_rows).T, sparse.csr_array((ones, indices, row_offsets), shape)

    def transform_dense(self, arrays: ColumnArrays) -> np.ndarray:
        """Return both parts of `transform` as one dense (n_rows, n_inputs) array."""
        dense, indicators = self.transform(arrays)
        return np.hstack([dense, indicators.toarray()])


def _compute_statistics(values: np.ndarray, anonymize: bool) -> tuple[float, float, np.ndarray]:
    """Return the center, scale and knots of one column's `values`."""
    values = np.sort(values[~np.isnan(values)]).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    sample = aggregate_values(values) if anonymize else values
    if not len(sample) or sample[0] == sample[-1]:
        center = sample[0] if len(sample) else 0.0
        scale = _SIGN_SCALE if len(np.unique(values)) > 1 else np.inf
        return center, scale, np.full(_N_KNOTS, center)
    low, high = np.quantile(sample, [_WINSORIZED_FRACTION, 1 - _WINSORIZED_FRACTION])
    winsorized = sample.clip(low, high) if low < high else sample
    knots = np.quantile(sample, np.linspace(0, 1, _N_KNOTS + 2)[1:-1])
    return winsorized.mean(), winsorized.std(ddof=1), knots


@dataclass(frozen=True)
class DistilledNetwork:
    """A ReLU MLP. The last n_classes outputs of its first layer are a skip connection."""

    encoder: InputEncoder
    layers: list[Layer]

    def compute_logits(self, arrays: ColumnArrays) -> np.ndarray:
        """Return the (n_rows, n_classes) logits of the numbers and categories in `arrays`."""
        (dense, indicators), (weights, bias) = self.encoder.transform(arrays), self.layers[0]
        first_outputs = dense @ weights[: dense.shape[1]] + bias
        if indicators.shape[1]:
            first_outputs += indicators @ weights[dense.shape[1] :]
        return self.apply_later_layers(first_outputs)

    def apply_later_layers(self, first_outputs: np.ndarray) -> np.ndarray:
        """Return the logits for the outputs of the first layer, which it overwrites."""
        hidden, skip_logits = np.split(first_outputs, [len(self.layers[1][0])], axis=1)
        return skip_logits + apply_layers(hidden, self.layers[1:])


def apply_layers(hidden: np.ndarray, layers: Sequence[Layer]) -> np.ndarray:
    """Apply ReLU and then the layer, for each of `layers`. This overwrites `hidden`."""
    for weights, bias in layers:
        hidden = np.maximum(hidden, 0, out=hidden) @ weights
        hidden += bias
    return hidden
