"""Kernel matrices: the similarities between the rows in one view. No label is used here."""

from copy import copy
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.special import softmax

from comet_torch.preprocessing.transforms import compute_squared_distances

type Matrix = np.ndarray | sparse.csr_array

_N_NEIGHBORS, _INVERSE_TEMPERATURE = 10, 5.0
_RIDGE_PENALTY = 3.0
_MIN_SQUARED_NORM = 1e-3
# A term that more than this fraction of the rows have is multiplied faster as a dense column.
_MIN_DENSE_FRACTION = 0.03


class CosineKernel:
    """Cosine similarities after centering on the mean of `fit_rows`, which have unit norm.

    Its rows are the *fit rows*, and then any *query rows*. A query row is scored from the fit
    rows, and has no effect on any other row.

    Parameters
    ----------
    class_vectors : the features of each class's description, or zeros if it has none

    Attributes
    ----------
    fit_similarities : (n_rows, n_fit_rows), with 0 between a row and itself
    class_similarities : (n_rows, n_classes)
    neighbor_indices, neighbor_weights : (n_rows, n_neighbors) the nearest fit rows, and weights
        that sum to 1
    """

    def __init__(self, fit_rows: Matrix, class_vectors: Matrix) -> None:
        self._fit_rows, self._class_vectors = fit_rows, class_vectors
        self.n_fit_rows = fit_rows.shape[0]
        gram = self._compute_gram(fit_rows, fit_rows)
        np.fill_diagonal(gram, 1)
        self._row_means = gram.mean(axis=1)
        self._class_means = self._compute_gram(class_vectors, fit_rows).mean(axis=1)
        self._described_mask = np.asarray(abs(class_vectors).sum(axis=1)) > 0
        self.fit_similarities, self.class_similarities = self._compute_cosines(fit_rows, gram)
        np.fill_diagonal(self.fit_similarities, 1 + _RIDGE_PENALTY)
        self._inverse = _invert_positive_definite(self.fit_similarities)
        np.fill_diagonal(self.fit_similarities, -np.inf)
        self.neighbor_indices, self.neighbor_weights = self._find_neighbors(self.fit_similarities)
        np.fill_diagonal(self.fit_similarities, 0)

    def with_query_rows(self, rows: Matrix) -> Self:
        """Return a copy with `rows` appended as query rows."""
        gram, kernel = self._compute_gram(rows, self._fit_rows), copy(self)
        fit_similarities, class_similarities = self._compute_cosines(rows, gram)
        indices, weights = self._find_neighbors(fit_similarities)
        kernel.fit_similarities = np.vstack([self.fit_similarities, fit_similarities])
        kernel.class_similarities = np.vstack([self.class_similarities, class_similarities])
        kernel.neighbor_indices = np.vstack([self.neighbor_indices, indices])
        kernel.neighbor_weights = np.vstack([self.neighbor_weights, weights])
        return kernel

    def predict_ridge(self, targets: np.ndarray) -> np.ndarray:
        """Return each row's kernel ridge prediction from the `targets` of the other fit rows."""
        weights = self._inverse @ targets
        # The leave-one-out formula of Rifkin and Lippert (2007).
        leave_one_out = targets - weights / self._inverse.diagonal()[:, None]
        return np.vstack([leave_one_out, self.fit_similarities[self.n_fit_rows :] @ weights])

    def _compute_gram(self, A: Matrix, B: Matrix) -> np.ndarray:
        """Return the dense inner products between the rows of `A` and those of `B`."""
        if isinstance(A, np.ndarray) or isinstance(B, np.ndarray):
            return A @ B.T
        dense_mask = np.bincount(B.indices, minlength=B.shape[1]) > _MIN_DENSE_FRACTION * B.shape[0]
        products = (A[:, ~dense_mask] @ B[:, ~dense_mask].T).toarray()
        products += A[:, dense_mask].toarray() @ B[:, dense_mask].toarray().T
        return products

    def _compute_cosines(self, rows: Matrix, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centered cosines of `rows` with the fit rows and with the classes.

        `gram` has the inner products of `rows` with the fit rows, and is overwritten.
        """
        row_means, grand_mean = gram.mean(axis=1), self._row_means.mean()

        def compute_norms(means: np.ndarray) -> np.ndarray:
            return np.sqrt(np.maximum(1 - 2 * means + grand_mean, _MIN_SQUARED_NORM))

        class_gram = self._compute_gram(self._class_vectors, rows).T.copy()
        for products, column_means in [(gram, self._row_means), (class_gram, self._class_means)]:
            products -= row_means[:, None]
            products -= column_means - grand_mean
            products /= compute_norms(row_means)[:, None]
            products /= compute_norms(column_means)
        return gram, np.where(self._described_mask, class_gram, 0)

    def _find_neighbors(self, cosines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of each row's highest `cosines`, and their softmax weights."""
        n_neighbors = min(_N_NEIGHBORS, self.n_fit_rows - 1)
        indices = np.argpartition(cosines, -n_neighbors, axis=1)[:, -n_neighbors:].copy()
        logits = _INVERSE_TEMPERATURE * np.take_along_axis(cosines, indices, 1)
        return indices, softmax(logits, axis=1)


class GaussianKernel(CosineKernel):
    """An RBF kernel for numbers and categories, which have no unit norm and describe no class."""

    def __init__(self, fit_rows: np.ndarray, n_classes: int) -> None:
        # The bandwidth is the mean squared distance between two rows.
        self._bandwidth = 2 * fit_rows.var(axis=0).sum() + np.float32(1e-6)
        super().__init__(fit_rows, np.zeros((n_classes, fit_rows.shape[1]), np.float32))

    def _compute_gram(self, A: Matrix, B: Matrix) -> np.ndarray:
        return np.exp(compute_squared_distances(A, B) / -self._bandwidth)


def _invert_positive_definite(matrix: np.ndarray) -> np.ndarray:
    """Invert `matrix` by its Cholesky factor, in a third of the time of a general inverse."""
    lower = lapack.spotri(lapack.spotrf(matrix.T, lower=True)[0], lower=True, overwrite_c=True)[0]
    inverse = lower + lower.T
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse
