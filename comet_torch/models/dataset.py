"""The training data of a model: the labeled rows in five folds, and a pool of unlabeled rows."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, softmax

from comet_torch.metrics.classification import compute_auc
from comet_torch.preprocessing.encoders import Featurizer, fit_featurizer
from comet_torch.preprocessing.text import EmbedFunction
from comet_torch.preprocessing.transforms import Features
from comet_torch.preprocessing.type_inference import TypedTable

N_FOLDS = 5
MAX_POOL_ROWS = 3000  # The pool size that rankers are trained on. A larger pool is subsampled.
# A row repeats naturally if the pool has this fraction of the repeats that the labeled rows imply.
_NATURAL_REPEAT_FRACTION = 0.25
# The noise in a difference of two held-out AUCs, with the reference number of labels and two
# classes. Averaging over more classes lowers it, up to `_MAX_INDEPENDENT_CLASSES`.
_AUC_NOISE, _REFERENCE_LABEL_COUNT, _MAX_INDEPENDENT_CLASSES = 0.025, 100, 4


class SamplingMethod(IntEnum):
    """How a row was selected for labeling."""

    USER_SELECTED = 0  # By an unknown rule.
    RANDOM = 1  # Drawn at random from the unlabeled rows.
    MODEL_SELECTED = 2  # Selected because of a model's prediction.
    OTHER_FILE = 3  # A row of another table, used only for training.
    PARTIAL_SAMPLE = 4  # Drawn at random, but the user skipped more than 10% of the sample.


class RandomStream(IntEnum):
    """Independent random streams, so that a seed gives the same rows and views in every preset."""

    ROWS = 0
    VIEWS = 1
    MODEL = 2

    def create_rng(self, seed: int) -> np.random.Generator:
        """Return this stream's generator for `seed`."""
        return np.random.default_rng(seed).spawn(len(RandomStream))[self]


@dataclass(frozen=True)
class FoldTargets:
    """The labels of the labeled rows, with their cross-validation folds.

    Attributes
    ----------
    class_indices : (n_labeled,)
    Y : (n_labeled, n_targets) indicators: of class 1 alone with two classes, else of each class
    fold_indices : (n_labeled,) the fold whose model is not trained on the row
    duplicate_groups : (n_labeled,) equal for duplicate rows, which share a fold
    sampling_methods : (n_labeled,) each row's `SamplingMethod`
    """

    class_indices: np.ndarray
    Y: np.ndarray
    fold_indices: np.ndarray
    duplicate_groups: np.ndarray
    sampling_methods: np.ndarray

    @classmethod
    def assign_folds(
        cls,
        class_indices: np.ndarray,
        duplicate_groups: np.ndarray | None = None,
        sampling_methods: np.ndarray | None = None,
    ) -> FoldTargets:
        """Assign stratified folds round-robin. The rows must already be in random order."""
        if duplicate_groups is None or len(set(duplicate_groups)) < N_FOLDS:
            duplicate_groups = np.arange(len(class_indices))
        if sampling_methods is None:
            sampling_methods = np.full(len(class_indices), SamplingMethod.USER_SELECTED)
        _, first_rows, groups = np.unique(duplicate_groups, return_index=True, return_inverse=True)
        group_folds = class_indices[first_rows].argsort(kind="stable").argsort() % N_FOLDS
        one_hot = np.eye(class_indices.max(initial=-1) + 1)[class_indices]
        Y = one_hot[:, 1:] if one_hot.shape[1] == 2 else one_hot
        return cls(class_indices, Y, group_folds[groups], groups, sampling_methods)

    def __len__(self) -> int:
        return len(self.class_indices)

    @property
    def train_masks(self) -> np.ndarray:
        """The (n_folds, n_labeled) mask of the rows that each fold's model is trained on."""
        return self.fold_indices != np.arange(N_FOLDS)[:, None]

    @property
    def distinct_mask(self) -> np.ndarray:
        """The (n_labeled,) mask that drops the repeats in each duplicate group with one label."""
        groups = pd.Series(self.class_indices).groupby(self.duplicate_groups)
        return ((groups.cumcount() == 0) | (groups.transform("nunique") > 1)).to_numpy()

    def select_held_out(self, fold_scores: np.ndarray) -> np.ndarray:
        """Return each row's out-of-fold entry of (n_folds, n_labeled, n_targets) `fold_scores`."""
        return fold_scores[self.fold_indices, np.arange(len(self))]

    def compute_aucs(self, scores: np.ndarray) -> np.ndarray:
        """Return the (..., n_targets) AUCs of (..., n_labeled, n_targets) `scores`."""
        return compute_auc(self.Y.T, scores.mT)

    def compute_scaled_auc(self, scores: np.ndarray) -> np.ndarray:
        """Return the mean AUC in units of its noise, so that its exponential is a fair weight."""
        class_priors = self.Y.mean(axis=0)
        n_averaged = min(len(class_priors), _MAX_INDEPENDENT_CLASSES)
        noise = _AUC_NOISE * np.sqrt(_REFERENCE_LABEL_COUNT / len(self) / n_averaged)
        return self.compute_aucs(scores) @ class_priors / class_priors.sum() / noise


@dataclass(frozen=True)
class TrainingTable:
    """The encoded labeled rows followed by the pool, each part in random order.

    `row_indices` are their indices in the user's table.
    """

    row_indices: np.ndarray
    featurizer: Featurizer
    features: Features
    targets: FoldTargets
    seed: int

    @property
    def n_classes(self) -> int:
        """The number of classes that have a labeled row."""
        return int(self.targets.class_indices.max(initial=-1)) + 1

    @property
    def labeled_indices(self) -> np.ndarray:
        """The indices of the labeled rows in the user's table."""
        return self.row_indices[: len(self.targets)]

    @property
    def pool_indices(self) -> np.ndarray:
        """The indices of the pool rows in the user's table."""
        return self.row_indices[len(self.targets) :]

    @property
    def labeled_features(self) -> Features:
        """The features of the labeled rows."""
        return self.features.take(slice(len(self.targets)))

    @property
    def pool_features(self) -> Features:
        """The features of the pool rows."""
        return self.features.take(slice(len(self.targets), None))

    def hide_labels(self, hidden_mask: np.ndarray) -> Self:
        """Return a copy in which the labeled rows in `hidden_mask` have moved to the pool."""
        pool_mask = np.append(hidden_mask, np.ones(len(self.pool_indices), bool))
        order = pool_mask.argsort(kind="stable")
        features, rows = self.features.take_with_frame(order), self.row_indices[order]
        targets = FoldTargets.assign_folds(self.targets.class_indices[~hidden_mask])
        return replace(self, row_indices=rows, features=features, targets=targets)


def build_training_table(
    table: TypedTable,
    class_indices: np.ndarray,
    seed: int,
    sampling_methods: np.ndarray | None = None,
    embed: EmbedFunction | None = None,
) -> TrainingTable:
    """Sample the pool, fit the featurizer, and assign the labeled rows to folds.

    Parameters
    ----------
    class_indices : (n_rows,) from 0, or -1 for an unlabeled row
    sampling_methods : (n_rows,) the `SamplingMethod` of each labeled row
    embed : returns the embeddings of the cells of a text column
    """
    rng = RandomStream.ROWS.create_rng(seed)
    labeled_indices = rng.permutation(np.flatnonzero(class_indices >= 0))
    unlabeled_indices = rng.permutation(np.flatnonzero(class_indices < 0)[table.n_header_rows :])
    row_indices = np.append(labeled_indices, unlabeled_indices[:MAX_POOL_ROWS])
    featurizer, features = fit_featurizer(table.parsed_frame.iloc[row_indices], table.schema, embed)
    groups = find_duplicate_groups(features.values, len(labeled_indices))
    methods = None if sampling_methods is None else sampling_methods[labeled_indices]
    targets = FoldTargets.assign_folds(class_indices[labeled_indices], groups, methods)
    return TrainingTable(row_indices, featurizer, features, targets, seed)


def find_duplicate_groups(values: np.ndarray, n_labeled: int) -> np.ndarray:
    """Return, for each of the first `n_labeled` rows, the index of the first row it duplicates.

    Equal rows that are also common in the pool do not count as duplicates: the table repeats them
    naturally, so the model will be asked to predict them again.
    """
    patterns = pd.factorize(np.array([row.tobytes() for row in values], dtype=object))[0]
    labeled_patterns = patterns[:n_labeled]
    labeled_counts = np.bincount(labeled_patterns)[labeled_patterns]
    pool_counts = np.bincount(patterns)[labeled_patterns] - labeled_counts
    rate = min(1, _NATURAL_REPEAT_FRACTION * (len(values) - n_labeled) / max(n_labeled, 1))
    first_indices = np.unique(labeled_patterns, return_index=True)[1][labeled_patterns]
    return np.where(pool_counts > labeled_counts * rate, np.arange(n_labeled), first_indices)


def expand_binary_scores(scores: np.ndarray) -> np.ndarray:
    """Return (n_rows, n_targets) `scores` as (n_rows, n_classes), adding class 0 of two."""
    return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores


def combine_one_vs_rest_logits(logits: np.ndarray) -> np.ndarray:
    """Return (n_rows, n_classes) probabilities from (n_rows, n_targets) one-vs-rest `logits`."""
    if logits.shape[1] == 1:
        return expand_binary_scores(expit(logits))
    return softmax(log_expit(logits), axis=1)
