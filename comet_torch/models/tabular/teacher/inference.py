"""Apply the teacher to a table of any size, by averaging over contexts of the size it knows."""

from itertools import product

import numpy as np
import torch
from scipy.special import logit

from comet_torch.models.base import cached_method
from comet_torch.models.dataset import TrainingTable, combine_one_vs_rest_logits
from comet_torch.models.tabular.teacher import MAX_CONTEXT_LABELS
from comet_torch.models.tabular.teacher.network import TeacherNetwork, load_teacher
from comet_torch.preprocessing.transforms import CLIP_LIMIT, Features
from comet_torch.utils.parallel import parallel_map
from comet_torch.utils.torch_utils import limit_torch_threads

# A second context removes about 2% of the error. With several classes or many labels it gains
# less, and costs far more.
_MAX_LABELS_FOR_TWO_CONTEXTS = 500
_N_UNLABELED_ROWS = 640  # In a context, as in training.
# Beyond `_MANY_CLASSES`, contexts have fewer unlabeled rows, and a row is scored only for the
# ensemble's top classes. On the tuning suite that costs 0.2 points of accuracy.
_MANY_CLASSES, _N_SCORED_CLASSES = 12, 6
_MIN_CLASS_LABELS = 20  # The labels of a rare class that a subsample keeps.
_MAX_COLUMNS = 200  # As in training.
_MAX_COMPONENTS, _COLUMNS_PER_COMPONENT = 32, 4
# A wider table keeps this many columns by correlation with the label, and the rest at random. If
# more were selected by correlation, all would look informative, though most are so by chance.
_N_SCREENED_COLUMNS = 20
# All chunks of queries have one size, a multiple of each processor's tile, so that a row's rounding
# errors depend neither on its index nor on the number of rows.
_TILE_ROWS, _MAX_CHUNK_ROWS = 48, 192


class TeacherClassifier:
    """The teacher as a one-vs-rest classifier of `table`. It encodes contexts on first use.

    `network` replaces the shipped teacher. The shipped one is left out of a pickle.
    """

    def __init__(self, table: TrainingTable, seed: int, network: TeacherNetwork | None) -> None:
        self._targets, self._seed, self._custom_network = table.targets, seed, network
        self._labeled, self._pool = np.split(table.features.values, [len(table.targets)])
        self._axes = table.features.transforms.principal_axes
        self._distinct_mask = table.targets.distinct_mask  # Duplicates would count as evidence.
        is_small = table.n_classes == 2 and len(table.targets) <= _MAX_LABELS_FOR_TWO_CONTEXTS
        self._n_contexts = 2 if is_small else 1

    def _get_network(self) -> TeacherNetwork:
        return self._custom_network or load_teacher()

    def _encode(
        self, network: TeacherNetwork, target: int, number: int, mask: np.ndarray
    ) -> EncodedContext:
        """Encode the labeled rows in `mask`. `number` seeds the subsampling and sets mirroring."""
        rng, n_targets = np.random.default_rng([self._seed, number]), self._targets.Y.shape[1]
        n_unlabeled = min(_N_UNLABELED_ROWS, _N_UNLABELED_ROWS * _MANY_CLASSES // n_targets)
        X, y, mirror = self._labeled[mask], self._targets.Y[mask, target], number % self._n_contexts
        return EncodedContext(network, X, y, self._pool, self._axes, bool(mirror), rng, n_unlabeled)

    @cached_method
    def encode_contexts(self) -> list[EncodedContext]:
        """Return the contexts of each target in turn, which are encoded on the first call."""
        network, mask = self._get_network(), self._distinct_mask  # Loaded before threads need it.
        jobs = product(range(self._targets.Y.shape[1]), range(self._n_contexts))
        with limit_torch_threads():
            return parallel_map(lambda job: self._encode(network, job[0], job[1], mask), jobs)

    def predict_proba(
        self, features: Features, prior_proba: np.ndarray | None = None
    ) -> np.ndarray:
        """Return (n_rows, n_classes) probabilities.

        With many classes, those that `prior_proba` ranks low for a row keep that probability.
        """
        contexts, network, X = self.encode_contexts(), self._get_network(), features.values
        logits = np.zeros((len(contexts), len(X)))
        scored_mask = np.ones(logits.shape, bool)
        if prior_proba is not None and prior_proba.shape[1] > _MANY_CLASSES:
            logits[:] = logit(prior_proba.T.clip(max=0.5))
            ranks = (-prior_proba.T).argsort(axis=0, kind="stable").argsort(axis=0)
            scored_mask = ranks < _N_SCORED_CLASSES

        def fill_logits(index: int) -> None:
            rows = scored_mask[index]
            logits[index, rows] = contexts[index].predict_logits(network, X[rows])

        with limit_torch_threads():
            parallel_map(fill_logits, np.flatnonzero(scored_mask.any(axis=1)).tolist())
        return combine_one_vs_rest_logits(logits.reshape(-1, self._n_contexts, len(X)).mean(1).T)

    def predict_out_of_fold(self, features: Features, fold_indices: np.ndarray) -> np.ndarray:
        """Return each row's probabilities from one context of the labels outside its fold."""
        network, masks = self._get_network(), self._targets.train_masks & self._distinct_mask
        logits = np.zeros((len(fold_indices), self._targets.Y.shape[1]))

        def fill_logits(job: tuple[int, int]) -> None:
            fold, target = job
            context, rows = self._encode(network, target, fold, masks[fold]), fold_indices == fold
            logits[rows, target] = context.predict_logits(network, features.values[rows])

        # The network's stumps need two labels to put a threshold between.
        folds = [fold for fold in np.unique(fold_indices).tolist() if masks[fold].sum() >= 2]
        with limit_torch_threads():
            parallel_map(fill_logits, product(folds, range(logits.shape[1])))
        return combine_one_vs_rest_logits(logits)


class EncodedContext:
    """The teacher's state for a binary task, subsampled to the sizes that it was trained on.

    Parameters
    ----------
    X, y, pool : (n_labeled, n_features) rows, their labels of 0 or 1, and unlabeled rows
    axes : (n_features, n_components) principal axes, by descending variance
    is_mirrored : swap the classes and the columns' signs, and add principal components. The network
        is not quite symmetric and is weak on many small effects, so this complements a plain one.
    n_unlabeled : the number of unlabeled rows in the context
    """

    def __init__(
        self,
        network: TeacherNetwork,
        X: np.ndarray,
        y: np.ndarray,
        pool: np.ndarray,
        axes: np.ndarray,
        is_mirrored: bool,
        rng: np.random.Generator,
        n_unlabeled: int,
    ) -> None:
        n_rows, n_columns = len(X) + len(pool), X.shape[1]
        self._chunk_size = min(_MAX_CHUNK_ROWS, -(-n_rows // _TILE_ROWS) * _TILE_ROWS)
        self._sign, is_wide = -1 if is_mirrored else 1, n_columns > _MAX_COLUMNS
        n_components = min(_MAX_COMPONENTS, -(-n_columns // _COLUMNS_PER_COMPONENT))
        self._axes = axes[:, : n_components if is_mirrored or is_wide else 0].astype(np.float32)
        self._columns = _subsample_columns(X, y, rng) if is_wide else np.arange(n_columns)
        kept_mask = _subsample_labels(y, rng)
        unlabeled = np.vstack([pool[rng.permutation(len(pool))[:n_unlabeled]], X[~kept_mask]])
        context = np.vstack([X[kept_mask], unlabeled[:n_unlabeled]])
        with limit_torch_threads(), torch.inference_mode():
            labels = torch.tensor(1 - y if is_mirrored else y, dtype=torch.float32)[kept_mask]
            self._cache = network.encode_context(self._to_inputs(context), labels[None])[0]

    def _to_inputs(self, X: np.ndarray) -> torch.Tensor:
        inputs = np.hstack([X[:, self._columns], X.clip(-CLIP_LIMIT, CLIP_LIMIT) @ self._axes])
        return torch.tensor(self._sign * inputs[None], dtype=torch.float32)

    def predict_logits(self, network: TeacherNetwork, X: np.ndarray) -> np.ndarray:
        """Return the (n_rows,) logits of class 1 for the (n_rows, n_features) queries `X`."""
        padded = np.pad(X, [(0, -len(X) % self._chunk_size), (0, 0)])
        with limit_torch_threads(), torch.inference_mode():
            chunks = self._to_inputs(padded).split(self._chunk_size, dim=1)
            logits = torch.cat([network.predict_logits(self._cache, chunk)[0] for chunk in chunks])
        return self._sign * logits[: len(X)].numpy().astype(np.float64)


def _subsample_columns(X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of the columns most correlated with `y`, and of random others."""
    std = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)  # Constant columns rank last.
    order = np.argsort(-np.abs((y - y.mean()) @ X) / std, kind="stable")
    screened, others = np.split(order, [_N_SCREENED_COLUMNS])
    return np.append(screened, rng.permutation(others))[: _MAX_COLUMNS - _MAX_COMPONENTS]


def _subsample_labels(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of the labels to keep: the first few of each class, and a random sample."""
    if len(y) <= MAX_CONTEXT_LABELS:
        return np.ones(len(y), bool)
    keys = rng.random(len(y))
    for label in (0, 1):
        keys[np.flatnonzero(y == label)[:_MIN_CLASS_LABELS]] = -1
    return keys.argsort().argsort() < MAX_CONTEXT_LABELS
