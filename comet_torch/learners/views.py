"""Views: the subset of columns that each of the two learners sees, and its feature map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.kernel_approximation import Nystroem

from comet_torch.learners.logistic import append_intercept
from comet_torch.preprocessing.transforms import Features

_N_LANDMARKS = 60
_N_SIGNALS = 40
_N_DIFFUSION_STEPS = 12
# The typical row norm of each feature block. C stays 1, so a larger norm is less regularized.
_BLOCK_NORMS = (4.0, 5.5, 3.5)


def draw_random_views(column_indices: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Split `column_indices` into random halves. A single column is shared by both views."""
    shuffled = rng.permutation(column_indices)
    second = shuffled[1::2] if len(column_indices) > 1 else shuffled
    return [np.sort(shuffled[::2]), np.sort(second)]


def resolve_views(views: Any, columns: pd.Index) -> list[np.ndarray]:
    """Validate two lists of column names or indices, and return them as indices."""
    is_pair = not isinstance(views, str) and len(views) == 2
    if not is_pair or any(np.ndim(view) != 1 or not len(view) for view in views):
        raise ValueError(f"views must be two lists of column names or positions, got {views!r}.")
    indices = ([_resolve_column_index(key, columns) for key in view] for view in views)
    first, second = (np.unique(view_indices) for view_indices in indices)
    if len(shared := np.intersect1d(first, second)):
        name = columns.tolist()[shared[0]]
        raise ValueError(f"Column {name!r} is in both views. Keep it in one.")
    return [first, second]


def _resolve_column_index(key: Any, columns: pd.Index) -> int:
    if key in columns:
        return columns.get_loc(key)
    if isinstance(key, int | np.integer) and -len(columns) <= key < len(columns):
        return int(key) % len(columns)
    raise ValueError(
        f"views contains {key!r}, which is not a column of X. Use indices below {len(columns)}, or "
        f"names such as {columns[:5].tolist()}."
    )


class PlainView:
    """The paper's view: a subset of the encoded columns, with no further transform."""

    def __init__(self, features: Features, columns: np.ndarray, rng: np.random.Generator) -> None:
        self.columns = columns

    def __call__(self, features: Features) -> np.ndarray:
        return append_intercept(features.values.take(self.columns, axis=1))


class NonlinearView:
    """A view's values and quantiles, with nonlinear features for a linear learner.

    These are Nyström RBF features of the view's columns, and a diffusion map of the whole row:
    random signals smoothed along the anchor graph until they vary only between clusters.
    """

    def __init__(self, features: Features, columns: np.ndarray, rng: np.random.Generator) -> None:
        self.columns = columns
        self.numeric_columns = columns[columns < features.transforms.n_numeric_features]
        rows = features.clipped.take(columns, axis=1)
        self.nystroem = Nystroem(
            gamma=float(1 / (2 * rows.var(axis=0).sum() + 1e-3)),
            n_components=min(_N_LANDMARKS, len(rows)),
            random_state=rng.integers(2**31),
        ).fit(rows.astype(np.float64))
        self.diffusion = _compute_diffusion_map(features.anchor_weights, rng)

        blocks = self._compute_blocks(features)
        self.means = [block.mean(axis=0) for block in blocks]
        self.scales = [
            np.float32(norm / np.sqrt(block.var(axis=0).sum() + 1e-6))
            for block, norm in zip(blocks, _BLOCK_NORMS, strict=True)
        ]

    def _compute_blocks(self, features: Features) -> Sequence[np.ndarray]:
        rows = features.clipped.take(self.columns, axis=1)
        linear = np.hstack([rows, features.quantiles.take(self.numeric_columns, axis=1)])
        kernel = self.nystroem.transform(rows).astype(np.float32)
        return linear, kernel, features.anchor_weights @ self.diffusion

    def __call__(self, features: Features) -> np.ndarray:
        parts = zip(self._compute_blocks(features), self.means, self.scales, strict=True)
        return append_intercept(np.hstack([(block - mean) * scale for block, mean, scale in parts]))


def _compute_diffusion_map(
    anchor_weights: sparse.csr_array, rng: np.random.Generator
) -> np.ndarray:
    """Return (n_anchors, n_signals) diffusion coordinates of the anchors."""
    root_degree = np.sqrt(anchor_weights.sum(axis=0) + 1e-6)
    normalized = anchor_weights / root_degree
    transition = (normalized.T @ normalized).tocsr()
    signals = rng.standard_normal((anchor_weights.shape[1], _N_SIGNALS), dtype=np.float32)
    for _ in range(_N_DIFFUSION_STEPS):
        signals = transition @ signals
    return signals / root_degree[:, None]
