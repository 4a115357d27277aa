"""Validate and convert the estimator's arguments: `X`, `y`, row selections and `class_weight`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import sparse, stats
lazy from sklearn.ensemble import RandomForestClassifier
lazy from sklearn.utils import check_array, column_or_1d

from comet_torch.preprocessing.cells import describe_row
from comet_torch.preprocessing.codebook import Codebook
from comet_torch.preprocessing.headers import count_header_rows
from comet_torch.preprocessing.labels import (
    LabelRules,
    Labels,
    describe_joined_labels,
    get_single_label,
    parse_labels,
)

_MAX_DENSE_CELLS = 200_000_000
_EMPTY_COLUMN_ALPHA = 0.01
_MARKER_TEST_ROWS, _N_TREES = 2000, 40
# Rows that are unlabeled at random give an AUC of 0.5. A learnable class gives at least this.
_MIN_CLASS_AUC, _MARKER_TEST_ALPHA = 0.7, 1e-4


def to_frame(X: Any) -> pd.DataFrame:
    """Convert a table, array, sparse matrix or list of rows to a DataFrame with unique columns."""
    if not isinstance(X, pd.DataFrame):
        if hasattr(X, "to_pandas"):  # Polars and Arrow tables keep their names and types.
            return to_frame(X.to_pandas())
        if sparse.issparse(X):
            if np.prod(X.shape) > _MAX_DENSE_CELLS:
                raise ValueError(
                    f"X is a sparse matrix of shape {X.shape}, and CoMet works on at most "
                    f"{_MAX_DENSE_CELLS:,} dense cells. Pass the raw columns, or use TruncatedSVD."
                )
            X = X.toarray()
        if isinstance(X, list):  # NumPy would convert numbers beside strings to strings.
            X = np.array(X, dtype=object)
        X = pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False), copy=False)
        X = X.infer_objects()
    if X.empty:
        raise ValueError(f"X is empty: it has {len(X)} rows and {X.shape[1]} columns.")
    if X.columns.has_duplicates:
        name = X.columns[X.columns.duplicated()][0]
        raise ValueError(f"X has two columns named {name!r}. Rename or drop one.")
    return X


def has_column_names(columns: pd.Index) -> bool:
    """Return whether `columns` is anything other than the default 0, 1, 2, ..."""
    return not columns.equals(pd.RangeIndex(len(columns)))


def align_columns(X: Any, columns: pd.Index, required_indices: np.ndarray) -> pd.DataFrame:
    """Return `X` with the `columns` of `fit`, matched by name if both have names, else by position.

    When matching by name, only the columns at `required_indices` must be present.
    """
    frame = to_frame(X)
    if has_column_names(frame.columns) and has_column_names(columns):
        if missing := columns[required_indices].difference(frame.columns, sort=False).tolist():
            message = f"X is missing {missing[:5]}, which fit learnt from"
            if unseen := frame.columns.difference(columns, sort=False).tolist():
                message += f", and has columns not seen in fit {unseen[:5]}"
            raise ValueError(f"{message}. Pass the same columns, in any order.")
        return frame[columns[required_indices]].reindex(columns=columns)
    if frame.shape[1] != len(columns):
        raise ValueError(
            f"X has {frame.shape[1]} features, but CoMetClassifier is expecting {len(columns)} "
            "features as input. Pass the same columns as in fit."
        )
    return frame.set_axis(columns, axis=1)


def describe_empty_columns(parsed_frame: pd.DataFrame, missing_fractions: pd.Series) -> list[str]:
    """Return a note about columns that are empty in every new row, unless chance explains that.

    `missing_fractions` holds the fraction of missing values in `fit`, by name of each used column.
    """
    names = missing_fractions.index[missing_fractions ** len(parsed_frame) < _EMPTY_COLUMN_ALPHA]
    empty_names = names[parsed_frame[names].isna().all().to_numpy()].tolist()
    note = (
        f"Empty in every row, unlike in fit: {', '.join(map(repr, empty_names))}. The predictions "
        "lack what fit learnt there, and their confidence does not show it."
    )
    return [note] if empty_names else []


def to_row_mask(rows: Any, n_rows: int, name: str) -> np.ndarray:
    """Convert row indices, a boolean mask or None to a mask. Errors name the parameter `name`."""
    mask, rows = np.zeros(n_rows, bool), np.asarray([] if rows is None else rows)
    try:
        mask[rows if len(rows) else []] = True
    except (IndexError, TypeError) as error:
        message = f"{name} must be positions in X, or a mask of its {n_rows} rows."
        raise ValueError(message) from error
    return mask


def to_target_series(y: Any, X: Any = None) -> pd.Series:
    """Convert `y` to a Series whose rows match those of `X` by position."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    have_indexes = isinstance(y, pd.Series) and isinstance(X, pd.DataFrame) and len(y) == len(X)
    if have_indexes and not y.index.equals(X.index) and set(y.index) == set(X.index):
        raise ValueError(
            "y has the index of X in another order, and rows are matched by position. Pass "
            "y.loc[X.index] to match them by index, or y.to_numpy() if the positions are right."
        )
    if isinstance(y, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _unwrap_lists(pd.Series(y))
    if isinstance(y, list | tuple) and np.ndim(y) == 1:
        # NumPy would convert -1 or NaN beside string labels to a string.
        return pd.Series(y, dtype=object)
    return pd.Series(column_or_1d(np.asarray(y), warn=True))


def _unwrap_lists(y: pd.Series) -> pd.Series:
    """Replace each list in `y`, as annotation tools export them, by its label or by None."""
    if y.dtype != object or {list, np.ndarray}.isdisjoint(map(type, y.to_numpy())):
        return y
    labels = y.tolist()
    for row_index, cell in enumerate(y):
        if isinstance(cell, list | np.ndarray):
            labels[row_index] = get_single_label(cell, describe_row(y.index, row_index))
    return pd.Series(labels, y.index, object, y.name)


def build_label_rules(y: pd.Series, unlabeled: Any, case_sensitive: bool = False) -> LabelRules:
    """Return the rules for `unlabeled`: "auto", a marker, or None for only missing values."""
    if _is_auto(unlabeled):
        return LabelRules(_infer_unlabeled_markers(y), case_sensitive=case_sensitive)
    if pd.isna(unlabeled):
        return LabelRules(blank_values=(), placeholders=(), case_sensitive=case_sensitive)
    return LabelRules((unlabeled,), placeholders=(), case_sensitive=case_sensitive)


def _is_auto(unlabeled: Any) -> bool:
    return isinstance(unlabeled, str) and unlabeled == "auto"


def _infer_unlabeled_markers(y: pd.Series) -> tuple[Any, ...]:
    """Return (-1,) if `y` has -1 and either no missing values or string labels, else usually ()."""
    values = y.dropna().unique().tolist()
    has_strings = any(isinstance(value, str) for value in values)
    if -1 in values and (has_strings or not y.isna().any()):
        return (-1,)
    # A NumPy array of strings cannot hold -1 or NaN, and stores "-1" or "nan" instead.
    markers = [value for value in ("-1", "nan") if value in values]
    other_values = pd.Series([value for value in values if value not in markers], dtype=object)
    if markers and pd.to_numeric(other_values, errors="coerce").isna().all():
        return (markers[0],)
    return ()


@dataclass(frozen=True)
class ParsedTarget:
    """The encoded labels of `y`, and how they were determined.

    Attributes
    ----------
    rules : the rules with which `y` was encoded
    n_header_rows : the number of leading rows that continue the header
    has_ambiguous_marker : whether -1 was inferred to mark unlabeled rows, but is no more frequent
        than the largest class
    """

    labels: Labels
    rules: LabelRules
    n_header_rows: int
    has_ambiguous_marker: bool


def parse_target(
    frame: pd.DataFrame,
    y: pd.Series,
    unlabeled: Any,
    case_sensitive: bool,
    codebook: Codebook | None = None,
) -> ParsedTarget:
    """Encode the target `y` of `frame`. Rows that continue the header become unlabeled."""
    if len(frame) != len(y):
        raise ValueError(
            f"X has {len(frame)} rows but y has {len(y)}. Give y one value per row, "
            "missing where the row has no label."
        )
    # With None, every value is a class. Files are passed that way, with their header removed.
    n_header_rows = 0 if unlabeled is None else count_header_rows(frame, y)
    y = y.iloc[n_header_rows:]
    rules = replace(build_label_rules(y, unlabeled, case_sensitive), codebook=codebook)
    if _is_auto(unlabeled) and rules.find_entry(-1):
        rules = replace(rules, unlabeled=())
    labels = parse_labels(y, rules)
    if labels.notes:
        labels.notes.append("Pass case_sensitive=True if spellings in another case differ.")
    if unlabeled is not None:
        labels.notes.extend(describe_joined_labels(labels.classes))
    if n_header_rows:
        labels.notes.append(f"Not used: {n_header_rows} first rows that continue the header.")
    class_indices = np.append(np.full(n_header_rows, -1), labels.class_indices)
    labels = replace(labels, class_indices=class_indices)
    is_inferred = _is_auto(unlabeled) and rules.unlabeled == (-1,)
    is_rare = labels.unlabeled_mask.sum() <= labels.class_counts.max()
    is_ambiguous = bool(is_inferred and is_rare and labels.classes.dtype.kind in "fi")
    return ParsedTarget(labels, rules, n_header_rows, is_ambiguous)


def compute_decision_weights(
    class_weight: Any, labels: Labels, rules: LabelRules, get_class_priors: Callable[[], np.ndarray]
) -> np.ndarray:
    """Convert `class_weight` to (n_classes,) weights. Only "balanced" calls `get_class_priors`."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return 1 / np.where((priors := get_class_priors()) > 0, priors, 1)
    if not isinstance(class_weight, Mapping | None):
        raise ValueError(f"class_weight must be 'balanced' or a dict, not {class_weight!r}.")
    names = labels.classes.tolist()
    keys, weights = list(map(rules.get_key, names)), np.ones(len(names))
    for name, weight in (class_weight or {}).items():
        if rules.get_key(name) not in keys:
            raise ValueError(f"A weight is given for {name!r}, but the classes are {names[:10]}.")
        if not isinstance(weight, Real) or not 0 < float(weight) < np.inf:
            raise ValueError(f"The weight of {name!r} must be a positive number, not {weight!r}.")
        weights[keys.index(rules.get_key(name))] = weight
    return weights


def check_unlabeled_marker(values: np.ndarray, marked_mask: np.ndarray) -> None:
    """Raise ValueError if the features predict which rows are marked -1, as they would a class.

    values : (n_rows, n_features)
    """
    rows = np.random.default_rng(0).permutation(len(values))[:_MARKER_TEST_ROWS]
    values, marked_mask = values[rows], marked_mask[rows]
    if marked_mask.all() or not marked_mask.any():
        return
    forest = RandomForestClassifier(_N_TREES, min_samples_leaf=3, oob_score=True, random_state=0)
    scores = forest.fit(values, marked_mask).oob_decision_function_[:, 1]
    result = stats.mannwhitneyu(scores[marked_mask], scores[~marked_mask], alternative="greater")
    auc = result.statistic / (marked_mask.sum() * (~marked_mask).sum())
    if auc >= _MIN_CLASS_AUC and result.pvalue < _MARKER_TEST_ALPHA:
        raise ValueError(
            f"X predicts the rows where y is -1 (AUC {auc:.2f}), as it would a class. Pass "
            "unlabeled=None if -1 is a class, or unlabeled=-1 if it marks unlabelled rows."
        )
