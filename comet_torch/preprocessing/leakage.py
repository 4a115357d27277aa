"""Detect columns that leak the label: row ids, and columns that were filled in during labeling.

An id can reveal the label in a sorted file, and would then mislead on any other file. In this
module, `class_indices` holds each row's class index, or -1 for an unlabeled row.
"""

import re
import zlib

import numpy as np
import pandas as pd
lazy from scipy.stats import hypergeom, permutation_test
lazy from sklearn.feature_extraction.text import HashingVectorizer

from comet_torch.preprocessing.tokenization import count_unspaced_words

#: An id column has at least this many rows, and this fraction of unique values.
MIN_ID_ROWS, MIN_UNIQUE_FRACTION = 20, 0.95

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|idx|no|nr|number|row)\.?$|^id[\W_]|^unnamed: \d+$)"
    r"|[a-z]I[Dd]$"
)
_MAX_COUNTER_SPAN = 1.5  # Relative to the number of rows, because a counter may have gaps.
_MAX_EXACT_INTEGER = 2**53  # Above this, different ids become equal floats.
_MAX_INSPECTED_ROWS, _MAX_CHARACTERS = 500, 60
# The compressed size of the text over that of its shuffled characters. It is 0.98 or more for
# random and serial codes, and below 0.8 for names and sentences.
_MAX_COMPRESSION_RATIO = 0.92
_MIN_UNSPACED_WORDS = 3  # More than a name or the prefix of a code has.
_N_PERMUTATIONS, _PERMUTATION_ALPHA = 1999, 0.002
# A leak's fill rate on labeled rows is at least this ratio times that on the others, significantly.
_MIN_FILL_RATIO, _FILL_RATE_ALPHA = 5, 1e-4
_MIN_FILL_RATE, _HIGH_FILL_RATE = 0.1, 0.5
_CONCLUSIVE_LABELED_FRACTION = 0.9  # The fraction of the filled cells that are in labeled rows.


def is_numeric_id(column: pd.Series) -> bool:
    """Return whether `column` holds unique integers that count rows or have an id-like name."""
    if not isinstance(column.name, str) or len(column) < MIN_ID_ROWS:
        return False
    head = column.iloc[:MIN_ID_ROWS].to_numpy(np.float64)
    is_inexact = np.abs(head).min() > _MAX_EXACT_INTEGER
    if (head != head.round()).any() or (len(set(head)) < len(head) - 2 and not is_inexact):
        return False
    n_unique = len(column) if is_inexact else column.nunique()
    if _ID_NAME.search(column.name):
        return n_unique >= MIN_UNIQUE_FRACTION * len(column)
    span = np.ptp(column.to_numpy(np.float64))
    return n_unique == len(column) and 0 < span < _MAX_COUNTER_SPAN * len(column)


def differ_only_in_digits(text: pd.Series) -> bool:
    """Return whether all strings are equal without their digits, as INV-17 and INV-204 are."""
    return text.str.replace(r"\d+", "", regex=True).nunique() == 1


def is_text_id(text: pd.Series, class_indices: np.ndarray) -> bool:
    """Return whether mostly unique strings are serial numbers, or random and label-independent."""
    rng = np.random.default_rng(0)
    sample = text.iloc[rng.permutation(len(text))[:_MAX_INSPECTED_ROWS]].str[:_MAX_CHARACTERS]
    if differ_only_in_digits(sample):
        return True
    if _is_natural_language(sample, rng):
        return False
    labeled_indices = np.flatnonzero(class_indices >= 0)
    labeled_indices = labeled_indices[:: len(labeled_indices) // _MAX_INSPECTED_ROWS + 1]
    return not _predicts_labels(text.iloc[labeled_indices], class_indices[labeled_indices], rng)


def _is_natural_language(text: pd.Series, rng: np.random.Generator) -> bool:
    """Return whether characters depend on their neighbors, as in words but not in random codes."""
    # In a script with thousands of characters, too few bigrams repeat for compression to show it.
    if text.map(count_unspaced_words).mean() >= _MIN_UNSPACED_WORDS:
        return True
    code_points = np.array(text.tolist(), dtype=str)[:, None].view(np.uint32)
    shuffled = code_points.copy()
    for characters in shuffled.T:
        characters[characters > 0] = rng.permutation(characters[characters > 0])
    original_size, shuffled_size = (
        len(zlib.compress("\n".join(rows.view(f"U{rows.shape[1]}").ravel()).encode()))
        for rows in (code_points, shuffled)
    )
    return original_size < _MAX_COMPRESSION_RATIO * shuffled_size


def _predicts_labels(text: pd.Series, class_indices: np.ndarray, rng: np.random.Generator) -> bool:
    """Return whether labeled rows of one class share significantly many character n-grams.

    This is a permutation test. Digits are masked, because consecutive serial numbers share them.
    """
    if len(set(class_indices)) < 2:
        return False
    masked_text = text.str[:_MAX_CHARACTERS].str.replace(r"\d+", "0", regex=True)
    ngrams = HashingVectorizer(analyzer="char_wb", ngram_range=(1, 3)).transform(masked_text)
    similarity = (ngrams @ ngrams.T).toarray()
    similarity -= similarity.mean(axis=0)
    similarity -= similarity.mean(axis=1, keepdims=True)
    result = permutation_test(
        [class_indices],
        lambda permuted: similarity[permuted == permuted[:, None]].sum(),
        permutation_type="pairings",
        vectorized=False,
        n_resamples=_N_PERMUTATIONS,
        alternative="greater",
        random_state=rng,
    )
    return bool(result.pvalue <= _PERMUTATION_ALPHA)


def is_filled_when_labeled(column: pd.Series, class_indices: np.ndarray) -> bool:
    """Return whether a parsed column is filled mostly in labeled rows, as a label's reason is.

    A search for a rare class oversamples a column that is filled only for that class. Such a
    column is not reported unless nearly all of its filled cells are in labeled rows.
    """
    labeled_mask = class_indices >= 0
    if labeled_mask.all():
        return False
    filled_mask, unlabeled_cells = column.notna().to_numpy(), column[~labeled_mask]
    default_value = unlabeled_cells.iloc[0]  # A form may write its default instead of a blank.
    if unlabeled_cells.notna().all() and (unlabeled_cells == default_value).all():
        filled_mask = filled_mask & (column != default_value).to_numpy()
    labeled_fill, unlabeled_fill = filled_mask[labeled_mask], filled_mask[~labeled_mask]
    if not _has_higher_fill_rate(labeled_fill, unlabeled_fill):
        return False
    if labeled_fill.sum() >= _CONCLUSIVE_LABELED_FRACTION * filled_mask.sum():
        return True
    labels = class_indices[labeled_mask]
    other_class_fill = labeled_fill[labels != np.bincount(labels, labeled_fill).argmax()]
    is_common = labeled_fill.mean() >= _HIGH_FILL_RATE or labeled_fill.sum() > unlabeled_fill.sum()
    return bool(is_common) and _has_higher_fill_rate(other_class_fill, unlabeled_fill)


def _has_higher_fill_rate(mask: np.ndarray, baseline_mask: np.ndarray) -> bool:
    """Return whether `mask` is True far more often than `baseline_mask`, by Fisher's exact test."""
    if not len(mask) or mask.mean() < max(_MIN_FILL_RATE, _MIN_FILL_RATIO * baseline_mask.mean()):
        return False
    n_rows, n_filled = len(mask) + len(baseline_mask), mask.sum() + baseline_mask.sum()
    return bool(hypergeom.sf(mask.sum() - 1, n_rows, n_filled, len(mask)) < _FILL_RATE_ALPHA)
