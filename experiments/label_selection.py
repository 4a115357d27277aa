"""Simulate the ways in which users select rows to label, and fit a model to their labels.

A selector takes a table, its true classes and a random generator. It returns the table, to which
it may have added rows or columns, the true classes, and the indices of the rows to label. It
returns None if the table is too small for it.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from comet_torch import CoMetClassifier
from comet_torch.evaluation.splits import Split
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.encoders import fit_featurizer
from comet_torch.preprocessing.type_inference import build_typed_table

N_LABELS = 100
_JITTER = 0.05  # The noise between similar rows, in standard deviations of each column.
_MIN_AVAILABLE_RATIO = 1.5  # Available rows per selected row, so that a third stay unlabeled.

type LabelSelection = tuple[pd.DataFrame, np.ndarray, np.ndarray]
type RowSelector = Callable[[pd.DataFrame, np.ndarray, np.random.Generator], LabelSelection | None]


def select_rows(
    split: Split, selector: RowSelector, n_sampled: int = 0
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the result of `selector`, and the indices of `n_sampled` other, random rows.

    Return None if `selector` does, or if all those rows have one class.
    """
    rng = np.random.default_rng(split.seed)
    if (selection := selector(split.X_train, split.y_train_true, rng)) is None:
        return None
    _, y_true, labeled_indices = selection
    other_indices = np.setdiff1d(np.arange(len(y_true)), labeled_indices)
    sampled_indices = rng.spawn(1)[0].permutation(other_indices)[:n_sampled]
    if len(set(y_true[np.append(labeled_indices, sampled_indices)])) < 2:
        return None
    return (*selection, sampled_indices)


def fit_classifier(
    frame: pd.DataFrame,
    y_true: np.ndarray,
    labeled_indices: np.ndarray,
    seed: int,
    codebook: Any = None,
    **fit_params: Any,
) -> CoMetClassifier:
    """Return a default classifier that is fitted to the labels at `labeled_indices`.

    It runs no co-training rounds, since they do not change the default preset's predictions.
    """
    y = np.where(np.isin(np.arange(len(y_true)), labeled_indices), y_true, -1)
    model = CoMetClassifier(
        n_rounds=0, unlabeled=-1, random_state=seed, n_jobs=1, codebook=codebook
    )
    with warnings.catch_warnings(action="ignore"):
        return model.fit(frame, y, **fit_params)


def select_random_rows(
    frame: pd.DataFrame, y_true: np.ndarray, rng: np.random.Generator, n_labels: int = N_LABELS
) -> LabelSelection | None:
    """Select `n_labels` rows uniformly at random."""
    if len(y_true) <= _MIN_AVAILABLE_RATIO * n_labels:
        return None
    return frame, y_true, rng.permutation(len(y_true))[:n_labels]


def select_first_sorted_rows(
    frame: pd.DataFrame, y_true: np.ndarray, rng: np.random.Generator
) -> LabelSelection:
    """Select the first rows after sorting by a random non-constant column."""
    column = frame.iloc[:, rng.choice(np.flatnonzero(frame.nunique() > 1))]
    shuffled = column.iloc[rng.permutation(len(y_true))]
    return frame, y_true, shuffled.sort_values(kind="stable").index[:N_LABELS].to_numpy()


def select_duplicated_rows(
    frame: pd.DataFrame,
    y_true: np.ndarray,
    rng: np.random.Generator,
    group_size: int,
    jitter: float,
) -> LabelSelection:
    """Select random rows, and append duplicates of each with Gaussian noise of scale `jitter`."""
    original_indices = rng.permutation(len(y_true))[: N_LABELS // group_size]
    copied_indices = np.tile(original_indices, group_size - 1)
    duplicates = frame.iloc[copied_indices].copy()
    for name, column in frame.select_dtypes("number").items():
        if column.nunique() > 2:
            duplicates[name] += jitter * column.std() * rng.standard_normal(len(copied_indices))
    labeled_indices = np.append(original_indices, len(y_true) + np.arange(len(copied_indices)))
    return (
        pd.concat([frame, duplicates], ignore_index=True),
        np.append(y_true, y_true[copied_indices]),
        labeled_indices,
    )


def select_easy_rows(
    frame: pd.DataFrame, y_true: np.ndarray, rng: np.random.Generator
) -> LabelSelection:
    """Select from the half of each class that a fully supervised forest finds easiest."""
    typed_table = build_typed_table(frame, y_true, ColumnRules())
    forest = RandomForestClassifier(30, oob_score=True, max_samples=0.3, random_state=0)
    forest.fit(fit_featurizer(typed_table.parsed_frame, typed_table.schema)[1].values, y_true)
    true_class_proba = pd.Series(forest.oob_decision_function_[np.arange(len(y_true)), y_true])
    easy_indices = np.flatnonzero(
        true_class_proba.groupby(y_true).rank(method="first", pct=True) > 0.5
    )
    return frame, y_true, rng.permutation(easy_indices)[:N_LABELS]


def select_by_class_quota(
    frame: pd.DataFrame, y_true: np.ndarray, rng: np.random.Generator, minority_count: int
) -> LabelSelection | None:
    """Select `minority_count` rows of the rarer of two classes, and the rest from the other."""
    minority_mask = y_true == np.bincount(y_true).argmin()
    minority_indices, majority_indices = (
        rng.permutation(np.flatnonzero(mask)) for mask in (minority_mask, ~minority_mask)
    )
    if len(minority_indices) < _MIN_AVAILABLE_RATIO * minority_count:
        return None
    majority_indices = majority_indices[: N_LABELS - minority_count]
    return frame, y_true, np.append(minority_indices[:minority_count], majority_indices)


def select_with_leaking_column(
    frame: pd.DataFrame, y_true: np.ndarray, rng: np.random.Generator
) -> LabelSelection:
    """Select random rows, and add a column that is filled only there and leaks the label."""
    labeled_indices = rng.permutation(len(y_true))[:N_LABELS]
    reasons = pd.Series(
        [f"reason {class_index}" for class_index in y_true[labeled_indices]], labeled_indices
    )
    return frame.assign(reason=reasons), y_true, labeled_indices


def select_without_one_class(
    frame: pd.DataFrame, y_true: np.ndarray, rng: np.random.Generator
) -> LabelSelection:
    """Select random rows from all classes except that of one random row."""
    other_indices = np.flatnonzero(y_true != rng.choice(y_true))
    return frame, y_true, rng.permutation(other_indices)[:N_LABELS]


BIASED_SELECTORS: frozendict[str, RowSelector] = frozendict(
    {
        "top of a sorted table": select_first_sorted_rows,
        "50 rows, twice each": partial(select_duplicated_rows, group_size=2, jitter=0),
        "20 groups of 5 similar rows": partial(
            select_duplicated_rows, group_size=5, jitter=_JITTER
        ),
        "easy rows": select_easy_rows,
        "80 of the rarer class": partial(select_by_class_quota, minority_count=80),
        "60 of the rarer class": partial(select_by_class_quota, minority_count=60),
        "50 of each class": partial(select_by_class_quota, minority_count=50),
    }
)
