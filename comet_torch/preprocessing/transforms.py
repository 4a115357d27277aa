"""Unsupervised transforms of encoded rows: clipping, quantiles, whitening and an anchor graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import QuantileTransformer

CLIP_LIMIT = 4.0  # In standard deviations.
_MAX_QUANTILES = 128
_MAX_COMPONENTS = 300
_MIN_VARIANCE_RATIO = 1e-10  # A component that explains less is rounding error.
_WHITENING_RIDGE, _DECORRELATION_RIDGE = 1e-6, 0.1
_MAX_ANCHORS, _N_NEAREST_ANCHORS = 1000, 6


def compute_squared_distances(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Return the (..., n_a, n_b) squared Euclidean distances between the rows of `A` and `B`.

    A : (..., n_a, n_features)
    B : (..., n_b, n_features)
    """
    distances = A @ (-2 * B).mT
    distances += np.einsum("...i,...i->...", A, A)[..., None]
    distances += np.einsum("...i,...i->...", B, B)[..., None, :]
    return np.maximum(distances, 0, out=distances)


class FeatureTransforms:
    """The transforms for an encoded table, whose first `n_numeric_features` are continuous.

    The attributes are lazy: each transform is fitted on `values` when it is first used.
    """

    def __init__(self, values: np.ndarray, n_numeric_features: int) -> None:
        self._values, self.n_numeric_features = values, n_numeric_features

    @cached_property
    def quantile_transformer(self) -> QuantileTransformer:
        """The map from the continuous features to a uniform distribution."""
        n_quantiles = min(_MAX_QUANTILES, len(self._values))
        transformer = QuantileTransformer(n_quantiles=n_quantiles, subsample=None)
        return transformer.fit(self._values[:, : self.n_numeric_features])

    @cached_property
    def _pca(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, and the variances and axes of the principal components."""
        is_wide = self._values.shape[1] > _MAX_COMPONENTS
        solver = "randomized" if is_wide else "covariance_eigh"
        n_components = min(_MAX_COMPONENTS, *self._values.shape)
        pca = PCA(n_components, svd_solver=solver, iterated_power=1, random_state=0)
        pca.fit(self._values if is_wide else self._values.astype(np.float64))
        mask = pca.explained_variance_ratio_ > _MIN_VARIANCE_RATIO
        return pca.mean_, pca.explained_variance_[mask], pca.components_[mask].T.astype(np.float64)

    @property
    def principal_axes(self) -> np.ndarray:
        """(n_features, n_components) by descending variance."""
        return self._pca[2]

    def whiten(self, values: np.ndarray, ridge: float) -> np.ndarray:
        """Return the principal components of `values`, each divided by sqrt(variance + ridge)."""
        mean, variances, axes = self._pca
        return (values - mean) @ axes / np.sqrt(variances + ridge)

    @cached_property
    def anchors(self) -> np.ndarray:
        """(n_anchors, n_features) evenly spaced rows, in the space of `Features.rescaled`."""
        step = -(-len(self._values) // _MAX_ANCHORS)
        return Features(None, self._values[::step], self).rescaled


@dataclass(frozen=True)
class Features:
    """Encoded rows, with lazy attributes for their transformed versions, each (n_rows, ...).

    Attributes
    ----------
    frame : the rows as the user passed them, which only a user's estimator needs
    values : (n_rows, n_features) encoded and standardized
    """

    frame: pd.DataFrame | None
    values: np.ndarray
    transforms: FeatureTransforms

    def take(self, rows: slice | np.ndarray | list[int]) -> Features:
        """Return the selected `rows`, without `frame`."""
        return Features(None, self.values[rows], self.transforms)

    def take_with_frame(self, rows: np.ndarray) -> Features:
        """Return the selected `rows`, with their part of `frame`."""
        frame = None if self.frame is None else self.frame.iloc[rows]
        return Features(frame, self.values[rows], self.transforms)

    @cached_property
    def clipped(self) -> np.ndarray:
        """The values, clipped to `CLIP_LIMIT` standard deviations."""
        return self.values.clip(-CLIP_LIMIT, CLIP_LIMIT)

    @cached_property
    def quantiles(self) -> np.ndarray:
        """The values with each continuous feature replaced by its quantile, which removes skew."""
        quantiles, n_numeric = self.values.copy(), self.transforms.n_numeric_features
        if n_numeric:
            uniform = self.transforms.quantile_transformer.transform(quantiles[:, :n_numeric])
            quantiles[:, :n_numeric] = (uniform - 0.5) * np.sqrt(12)  # This has unit variance.
        return quantiles

    @cached_property
    def rescaled(self) -> np.ndarray:
        """The mean of `clipped` and `quantiles`, which is the best space for nearest neighbors."""
        return (self.clipped + self.quantiles) / 2

    @cached_property
    def whitened(self) -> np.ndarray:
        """Unit-variance principal components. They expose differences of correlated features."""
        whitened = self.transforms.whiten(self.values, _WHITENING_RIDGE)
        return whitened.clip(-3 * CLIP_LIMIT, 3 * CLIP_LIMIT)

    @cached_property
    def decorrelated(self) -> np.ndarray:
        """Partially whitened values, in which correlated features do not dominate distances."""
        return self.transforms.whiten(self.clipped, _DECORRELATION_RIDGE)

    @cached_property
    def anchor_weights(self) -> sparse.csr_array:
        """(n_rows, n_anchors) weights on each row's nearest anchors, which sum to 1 in each row.

        This is an anchor graph (Liu, He and Chang, 2010): neighborhoods without O(n²) memory.
        """
        distances = compute_squared_distances(self.rescaled, self.transforms.anchors)
        n_neighbors, rows = min(_N_NEAREST_ANCHORS, distances.shape[1]), np.arange(len(distances))
        neighbors = np.empty((len(rows), n_neighbors), dtype=np.int32)
        neighbor_distances = np.empty(neighbors.shape, dtype=np.float32)
        # For so few neighbors, this measured 1.2 to 1.9 times as fast as NearestNeighbors.
        for rank in range(n_neighbors):
            neighbors[:, rank] = distances.argmin(axis=1)
            neighbor_distances[:, rank] = distances[rows, neighbors[:, rank]]
            distances[rows, neighbors[:, rank]] = np.inf
        weights = np.exp(-2 * neighbor_distances / (neighbor_distances[:, -1:] + 1e-3))
        weights /= weights.sum(axis=1, keepdims=True)
        offsets = np.arange(0, weights.size + 1, n_neighbors)
        return sparse.csr_array((weights.ravel(), neighbors.ravel(), offsets), distances.shape)
