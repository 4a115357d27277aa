"""Detect values in the wrong column of an output.

A label that the user entered in a comet_ column would be lost, since each run rewrites those. A
*derived* column, a renamed, copied or transformed comet_ column, would leak predictions into the
features.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import bdtrc
lazy from scipy.stats import hypergeom

from comet_torch.annotations import output_cells, output_metadata
from comet_torch.annotations.history import NO_LABEL, hash_class_name
from comet_torch.annotations.learning_curve import PROGRESS_PATTERN
from comet_torch.io import comet_columns
from comet_torch.io.column_names import make_unique_names
from comet_torch.io.options import OPTIONS_CELL_PATTERN
from comet_torch.io.raw_table import RawTable
from comet_torch.preprocessing import cells

_REASON_PATTERN = "^rather than "
_PROBA_PATTERN = r"^[\d.,]+ ?%?$"
_PATTERNS_BY_COLUMN = frozendict(
    {
        comet_columns.CONFIDENCE_COLUMN: r"^(?:[01]?[.,]\d+|[\d.,]+ ?%)$",
        comet_columns.SOURCE_COLUMN: output_cells.ANY_SOURCE_PATTERN,
        comet_columns.REVIEW_COLUMN: output_cells.REVIEW_PATTERN,
        comet_columns.CHECK_COLUMN: output_metadata.CHECK_PATTERN,
        comet_columns.OPTIONS_COLUMN: f"^{OPTIONS_CELL_PATTERN}$",
        comet_columns.PROGRESS_COLUMN: f"^{PROGRESS_PATTERN}",
        comet_columns.DOUBT_COLUMN: output_cells.DOUBT_PATTERN,
        comet_columns.REASON_COLUMN: _REASON_PATTERN,
    }
)
# The values of comet_ columns that no column of the user's has by chance.
_DISTINCTIVE_PATTERN = (
    f"{output_metadata.CHECK_PATTERN}|{output_cells.SOURCE_PATTERN}|{_REASON_PATTERN}"
    f"|^{PROGRESS_PATTERN}|^{OPTIONS_CELL_PATTERN}$"
)
_ZERO_OR_ONE_PATTERN = r"^(?:0|1|100)(?:[.,]0+)? ?%?$"
_INSPECTED_ROW_COUNT, _MIN_TEST_ROWS = 2000, 10
_MIN_REPEATED_LABELS = 50  # A good column of the user's could match fewer labels exactly.
_MIN_PREDICTION_AGREEMENT, _MIN_USER_AGREEMENT, _MIN_EXPLAINED_FRACTION = 0.8, 0.9, 0.98
_MIN_RANK_CORRELATION = 0.995  # Rounding to two decimals still reaches it.
# A model that was fitted on a column which determines its predictions is more confident than this.
_MAX_CONFIDENCE = 0.95
_SIGNIFICANCE_LEVEL = 1e-6


# Labels in comet_ columns


def hash_labels(labels: pa.Array | pa.ChunkedArray, case_sensitive: bool) -> pa.Array:
    """Return the `hash_class_name` of each of the `labels`, or null for a blank."""
    encoded = cells.trim_cells(labels).dictionary_encode()
    names = encoded.dictionary.to_pylist()
    hashes = [hash_class_name(name, case_sensitive) or None for name in names]
    return pa.array(hashes, pa.string()).take(encoded.indices)


def check_comet_columns_unedited(raw: RawTable) -> None:
    """Raise ValueError if a comet_ column has a user-entered label that the target lacks."""
    masks = {name: mask for name, mask in _find_edited_cells(raw).items() if mask.any()}
    if comet_columns.LABEL_COLUMN in masks and output_metadata.find_check_column(raw) is None:
        raise ValueError(
            "comet_check is missing, so labels typed into comet_label cannot be told from"
            f" predictions; move yours to {raw.target_name!r} and delete comet_label"
        )
    for name, mask in masks.items():
        text = cells.trim_cells(raw.get_comet_columns()[name])
        first_cell = cells.describe_first_cell(text, mask, raw.index)
        others = f" and {mask.sum() - 1:,} more" if mask.sum() > 1 else ""
        raise ValueError(
            f"{name} holds typed values ({first_cell}{others}), and every run replaces that column;"
            f" labels belong in {raw.target_name!r}: move them there, or clear those cells"
        )


def move_edited_predictions(raw: RawTable) -> RawTable:
    """Return `raw` with the labels that were entered over those of `predict` in blank target cells.

    An output of `predict` need not have a target column, so users edit its comet_label.
    """
    if not output_cells.is_prediction_output(raw):
        return raw
    blank_mask = ~cells.get_filled_mask(raw.get_class_keys(raw.target_column))
    row_indices = np.flatnonzero(_find_edited_cells(raw)[comet_columns.LABEL_COLUMN] & blank_mask)
    labels = cells.trim_cells(raw.get_comet_columns()[comet_columns.LABEL_COLUMN]).take(row_indices)
    return raw.with_labels(dict(zip(row_indices.tolist(), labels.to_pylist(), strict=True)))


def _find_edited_cells(raw: RawTable) -> dict[str, np.ndarray]:
    """Return a mask per comet_ column of the user-entered cells that differ from the target."""
    columns = {name: cells.trim_cells(column) for name, column in raw.get_comet_columns().items()}
    if not columns:
        return {}
    checks = output_metadata.find_check_column(raw)
    checks = pa.repeat("", len(raw.row_indices)) if checks is None else checks
    target_keys, masks = raw.get_class_keys(raw.target_column), {}
    for name, text in columns.items():
        if name == comet_columns.LABEL_COLUMN:
            labeled_mask = cells.match_value(raw.get_class_keys(text), target_keys)
            written_hashes = output_metadata.extract_class_hashes(checks)
            written_mask = _compare_hashes(text, written_hashes, labeled_mask)
            # An overwritten comet_check cell is reported itself, not the label beside it.
            written_mask |= ~cells.match_pattern(checks, f"^$|{output_metadata.CHECK_PATTERN}")
            if cells.match_value(checks, "").all() and output_cells.is_prediction_output(raw):
                written_mask[:] = True  # Without comet_check, edits cannot be detected.
        else:
            written_mask = cells.match_pattern(text, _PATTERNS_BY_COLUMN.get(name, _PROBA_PATTERN))
        if name == comet_columns.CONFIDENCE_COLUMN:  # Only a user's label has a confidence of 1.
            sources = columns.get(comet_columns.SOURCE_COLUMN, text)
            predicted_mask = cells.match_pattern(sources, "^(?:co-training|predicted|)$")
            written_mask |= cells.match_value(text, "1") & ~predicted_mask
        masks[name] = ~written_mask & ~cells.match_value(text, "")
        if masks[name].any():
            keys = raw.get_class_keys(text)
            masks[name] &= cells.get_filled_mask(keys) & ~cells.match_value(keys, target_keys)
    return masks


def _compare_hashes(labels: pa.Array, hashes: pa.Array, labeled_mask: np.ndarray) -> np.ndarray:
    """Return a mask of the `labels` that are the ones which the stored `hashes` were made from.

    Another encoding or a spreadsheet's number format may have changed a class in all its rows. Then
    none of its labels matches, and the rows of `labeled_mask` show which hash it had.
    """
    mask = cells.match_value(hash_labels(labels, False), hashes)
    mask |= cells.match_value(hash_labels(labels, True), hashes)
    if (mask | cells.match_value(labels, "")).all():
        return mask
    pairs = pd.DataFrame({"label": labels.to_pandas(), "hash": hashes.to_pandas()})
    unknown_mask = ~pairs.isin(pairs[mask].drop_duplicates().to_dict("list")).any(axis=1)
    counts = pairs[labeled_mask & unknown_mask].value_counts().reset_index()
    labels_by_hash = counts.drop_duplicates("hash").set_index("hash")["label"]
    return mask | (pairs["hash"].map(labels_by_hash) == pairs["label"]).to_numpy()


# Columns that are derived from comet_ columns


def find_derived_columns(
    raw: RawTable, target_hashes: np.ndarray, metadata: output_metadata.OutputMetadata
) -> list[str]:
    """Return the names of the user's columns that are derived from a comet_ column."""
    names, options = make_unique_names(raw.sheet.header), raw.options
    strata = np.flatnonzero(target_hashes != NO_LABEL), np.flatnonzero(target_hashes == NO_LABEL)
    row_indices = np.concatenate([s[:: len(s) // _INSPECTED_ROW_COUNT + 1] for s in strata])
    derived_names, old_tags = [], metadata.column_tags
    for index in output_cells.get_data_column_indices(raw):
        if names[index] not in (*options.ignore, *options.kinds):
            text = cells.trim_cells(raw.sheet.columns[index].take(raw.row_indices[row_indices]))
            tag = output_metadata.compute_column_tag(names[index])
            is_new = metadata.is_output and tag not in old_tags
            if any(_run_derivation_tests(raw, text, row_indices, target_hashes, metadata, is_new)):
                derived_names.append(names[index])
    return derived_names


def _run_derivation_tests(
    raw: RawTable,
    text: pa.Array,
    row_indices: np.ndarray,
    target_hashes: np.ndarray,
    metadata: output_metadata.OutputMetadata,
    is_new: bool,
) -> Iterator[bool]:
    """Yield the result of each test of whether a column is derived, the cheapest first.

    `text` has its cells at `row_indices`. `is_new` is False if the snapshot lists the column.
    """
    yield output_cells.is_mostly_matching(text, _DISTINCTIVE_PATTERN)
    yield is_new and output_cells.is_mostly_matching(text, output_cells.COMMON_WORD_PATTERN)
    targets, written = target_hashes[row_indices], metadata.class_hashes[row_indices]
    labeled_mask, predicted_mask = targets != NO_LABEL, metadata.predicted_mask[row_indices]
    confidence = metadata.confidence[row_indices]
    is_uncertain = not pd.Series(confidence).mean() >= _MAX_CONFIDENCE  # True for NaN
    if len(text.unique()) <= 2 * len({*targets, *written}):  # It may hold class names.
        hashes = output_cells.hash_label_cells(raw, text)[0]
        predictions = hashes[predicted_mask], written[predicted_mask]
        yield is_uncertain and _has_agreement(*predictions, 1) and _exceeds_chance(*predictions)
        yield not metadata.is_output and _is_completed_target(hashes, targets)
        # Another system's labels would agree with the model's too, but less with the user's.
        fits_target = _has_agreement(hashes, targets, _MIN_USER_AGREEMENT) or not targets.any()
        if is_new and fits_target and _has_agreement(hashes, written, _MIN_PREDICTION_AGREEMENT):
            # Without tags, all the user's columns are tested, and some would agree by chance.
            yield bool(metadata.column_tags) or _exceeds_chance(hashes, written)
    n_certain = cells.match_pattern(text, _ZERO_OR_ONE_PATTERN)[labeled_mask].sum()
    if not is_new and n_certain <= labeled_mask.sum() / 2:
        return
    numbers = output_cells.parse_fractions(text)
    yield _is_probability_column(numbers, labeled_mask)
    if is_new and predicted_mask.any():
        columns = raw.get_comet_columns()
        names = (name for name in columns if name.startswith(comet_columns.PROBA_PREFIX))
        proba = [output_cells.parse_fractions(columns[name].take(row_indices)) for name in names]
        # If one probability column was renamed, it is monotone in the sum of the others.
        for scores in [confidence, *proba, sum(proba, np.zeros(len(row_indices)))]:
            yield _is_monotone(numbers[predicted_mask], scores[predicted_mask])
        values = text.to_numpy(zero_copy_only=False)[predicted_mask]
        yield is_uncertain and _is_function_of_labels(values, written[predicted_mask])


def _has_agreement(hashes: np.ndarray, labels: np.ndarray, min_fraction: float) -> bool:
    """Return whether two columns of class hashes agree on `min_fraction` of the rows both fill."""
    mask = (hashes != NO_LABEL) & (labels != NO_LABEL)
    return len(set(hashes[mask])) > 1 and bool((hashes == labels)[mask].mean() >= min_fraction)


def _exceeds_chance(hashes: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether two columns of class hashes agree significantly, in the rows both fill.

    The binomial test has power with many classes, and Fisher's with one dominant class.
    """
    pairs = pd.DataFrame({"hash": hashes, "label": labels}).replace(NO_LABEL, None).dropna()
    priors = pairs["label"].value_counts(normalize=True)
    chance = (priors * pairs["hash"].value_counts(normalize=True)).sum()
    p_value = bdtrc((pairs["hash"] == pairs["label"]).sum() - 1, len(pairs), chance)
    mode_masks = (pairs == priors.idxmax()).to_numpy(bool).T
    return bool(p_value < _SIGNIFICANCE_LEVEL) or _are_associated(*mode_masks)


def _are_associated(first_mask: np.ndarray, second_mask: np.ndarray) -> bool:
    """Return whether two masks overlap significantly, by Fisher's one-sided exact test."""
    overlap, sizes = (first_mask & second_mask).sum(), (first_mask.sum(), second_mask.sum())
    return bool(hypergeom.sf(overlap - 1, len(first_mask), *sizes) < _SIGNIFICANCE_LEVEL)


def _is_completed_target(hashes: np.ndarray, target_hashes: np.ndarray) -> bool:
    """Return whether `hashes` repeat all labels and fill other rows too, as comet_label does.

    If a column of the user's did so, there would be nothing left to label.
    """
    labeled_mask = target_hashes != NO_LABEL
    if labeled_mask.sum() < _MIN_REPEATED_LABELS or (hashes[labeled_mask] == NO_LABEL).any():
        return False
    return _has_agreement(hashes, target_hashes, 1) and bool(hashes[~labeled_mask].any())


def _is_probability_column(numbers: np.ndarray, labeled_mask: np.ndarray) -> bool:
    """Return whether `numbers` are 0 or 1 on labeled rows, and in between on the other rows."""
    numbers, labeled_mask = numbers[~np.isnan(numbers)], labeled_mask[~np.isnan(numbers)]
    if labeled_mask.all() or not labeled_mask.any() or numbers.min() < 0:
        return False
    scale, n_labeled = numbers[labeled_mask].max(), labeled_mask.sum()
    certain_mask = np.isin(numbers, [0, scale])
    n_certain, other_mask = certain_mask[labeled_mask].sum(), certain_mask[~labeled_mask]
    rate = (other_mask.sum() + 1) / (len(other_mask) + 2)  # Laplace's rule of succession
    is_plausible = scale in (1, 100) and numbers.max() <= scale and n_certain > n_labeled / 2
    if not is_plausible or bdtrc(n_certain - 1, n_labeled, rate) >= _SIGNIFICANCE_LEVEL:
        return False
    # A few unlabeled rows do not determine `rate`, so the evidence must not rest on it alone.
    return not other_mask.any() or _are_associated(certain_mask, labeled_mask)


def _is_monotone(numbers: np.ndarray, scores: np.ndarray) -> bool:
    """Return whether `numbers` are a monotone function of `scores`, by Spearman correlation."""
    pairs = pd.DataFrame({"number": numbers, "score": scores}).dropna()
    is_testable = len(pairs) >= _MIN_TEST_ROWS and pairs.nunique().min() > 2
    return bool(is_testable and abs(pairs.rank().corr().iloc[0, 1]) >= _MIN_RANK_CORRELATION)


def _is_function_of_labels(values: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether `labels` predict `values` far better than the most frequent value does."""
    if len(set(values)) > len(set(labels)) or len(values) < _MIN_TEST_ROWS:
        return False
    counts = pd.crosstab(labels, values).to_numpy()
    n_errors = len(values) - counts.max(axis=1).sum()
    n_baseline_errors = len(values) - counts.sum(axis=0).max()
    max_errors = (1 - _MIN_EXPLAINED_FRACTION) * n_baseline_errors
    return bool(n_baseline_errors >= _MIN_TEST_ROWS and n_errors <= max_errors)
