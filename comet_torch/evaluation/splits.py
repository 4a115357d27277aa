"""The evaluation protocol: split a labeled table into labeled rows, a pool and test rows."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from comet_torch.preprocessing.column_rules import ColumnRules

MAX_SPLIT_ROWS = 3000  # The limit for the pool, and for the test set.
TEST_FRACTION = 0.3
_MIN_CLASS_LABELS = 2

type LabelSampling = Literal["stratified", "random", "balanced"]


@dataclass(frozen=True)
class Split:
    """One semi-supervised train/test split. A method may read only `X_train` and `y_train`.

    Attributes
    ----------
    X_train : the labeled rows, followed by the pool of unlabeled rows
    y_train : (n_train,) class indices, -1 in the pool
    y_train_true, y_test : the true class indices, for evaluation only
    class_names : the name of each class index, where they are known
    is_transductive : whether the test rows are the pool itself
    """

    X_train: pd.DataFrame
    y_train: np.ndarray
    y_train_true: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    seed: int
    rules: ColumnRules = field(default_factory=ColumnRules)
    class_names: tuple[Any, ...] = ()
    is_transductive: bool = False

    @property
    def n_labeled(self) -> int:
        """The number of training rows that have a label."""
        return int((self.y_train >= 0).sum())

    @property
    def n_pool(self) -> int:
        """The number of training rows that have no label."""
        return len(self.y_train) - self.n_labeled


@dataclass(frozen=True)
class EvaluationProtocol:
    """The settings by which every table of a comparison is split.

    Attributes
    ----------
    binary : whether more than two classes become the most frequent class against the rest
    max_rows : a limit below `MAX_SPLIT_ROWS` for the pool and for the test set
    is_text : whether `n_labels` random rows are labeled, and all others are both pool and test set
    """

    n_seeds: int = 10
    n_labels: int = 100
    sampling: LabelSampling = "stratified"
    binary: bool = True
    max_rows: int | None = None
    is_text: bool = False

    def __post_init__(self) -> None:
        min_labels = 0 if self.is_text else 2 * _MIN_CLASS_LABELS
        if self.n_seeds < 1 or self.n_labels < min_labels:
            raise ValueError(
                f"The protocol needs at least one seed and {min_labels} labels, got "
                f"n_seeds={self.n_seeds} and n_labels={self.n_labels}."
            )

    def split_table(
        self, frame: pd.DataFrame, y_true: np.ndarray, class_names: tuple[str, ...], seed: int
    ) -> Split | None:
        """Return the split for `seed`, or None if the table has too few rows."""
        if (1 - TEST_FRACTION) * len(y_true) <= self.n_labels:
            return None
        if self.is_text:
            train = np.random.default_rng(seed).permutation(len(y_true))
            split = _build_split(frame, y_true, train, train[self.n_labels :], self.n_labels, seed)
        else:
            split = make_split(frame, y_true, seed, self.n_labels, self.sampling, self.max_rows)
        return replace(split, class_names=class_names, is_transductive=self.is_text)


TEXT_PROTOCOL = EvaluationProtocol(n_seeds=3, binary=False, is_text=True)


def make_split(
    frame: pd.DataFrame,
    y_true: np.ndarray,
    seed: int,
    n_labels: int = 100,
    sampling: LabelSampling = "stratified",
    max_rows: int | None = None,
) -> Split:
    """Return a stratified 70/30 split, with all but `n_labels` of the training labels hidden.

    `y_true` holds class indices from 0. Whatever the `sampling`, every class gets two labels if the
    training part has them, and at least one. `max_rows` is as in `EvaluationProtocol`.
    """
    rng, max_rows = np.random.default_rng(seed), min(max_rows or MAX_SPLIT_ROWS, MAX_SPLIT_ROWS)
    test_counts = np.round(TEST_FRACTION * np.bincount(y_true)).astype(int)
    test, train = _take_per_class(rng.permutation(len(y_true)), y_true, test_counts)
    if n_labels > len(train):
        raise ValueError(f"n_labels={n_labels} is more than the {len(train)} training rows.")
    class_sizes = np.bincount(y_true[train])
    # The front of `train` is a biased sample: it holds the class whose test quota filled first.
    random_sample = rng.spawn(1)[0].permutation(train)[:n_labels]
    class_weights = {
        "stratified": class_sizes,
        "random": np.bincount(y_true[random_sample], minlength=len(class_sizes)),
        "balanced": np.ones(len(class_sizes)),
    }[sampling]
    label_counts = _allocate_labels(n_labels, class_weights, class_sizes)
    labeled, pool = _take_per_class(train, y_true, label_counts)
    # Shuffle again: taking the first rows of each class leaves the larger classes in front.
    train = np.append(labeled, rng.permutation(pool)[:max_rows])
    return _build_split(frame, y_true, train, rng.permutation(test)[:max_rows], len(labeled), seed)


def _build_split(
    frame: pd.DataFrame,
    y_true: np.ndarray,
    train_indices: np.ndarray,
    test_indices: np.ndarray,
    n_labeled: int,
    seed: int,
) -> Split:
    """Return the split in which the first `n_labeled` of `train_indices` keep their labels."""
    return Split(
        X_train=frame.iloc[train_indices].reset_index(drop=True),
        y_train=np.where(np.arange(len(train_indices)) < n_labeled, y_true[train_indices], -1),
        y_train_true=y_true[train_indices],
        X_test=frame.iloc[test_indices].reset_index(drop=True),
        y_test=y_true[test_indices],
        seed=seed,
    )


def _take_per_class(
    row_indices: np.ndarray, y_true: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first ``counts[c]`` of `row_indices` for each class c, and the remaining ones."""
    taken_mask = np.zeros(len(row_indices), dtype=bool)
    for class_index, count in enumerate(counts):
        taken_mask[np.flatnonzero(y_true[row_indices] == class_index)[:count]] = True
    return row_indices[taken_mask], row_indices[~taken_mask]


def _allocate_labels(n_labels: int, weights: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """Return label counts per class, in proportion to `weights` and at most `class_sizes`.

    Labels are assigned one at a time, each to the class that is furthest below its quota.
    """
    counts, quotas = np.minimum(_MIN_CLASS_LABELS, class_sizes), n_labels * weights / weights.sum()
    for _ in range(n_labels - counts.sum()):
        counts[np.where(counts < class_sizes, quotas - counts, -np.inf).argmax()] += 1
    return counts
