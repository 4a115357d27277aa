"""Detect covariate drift: the columns whose distribution differs from that in the training rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
lazy from scipy.stats import chi2_contingency

from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.type_inference import build_typed_table

_MAX_NEW_ROWS = 3000
# Saved models store histograms with these bins, so a change needs a new format version.
_N_BINS = 32
_FIXED_EDGES = frozendict(nominal=np.arange(_N_BINS - 1), text=2 ** np.arange(_N_BINS - 1) - 1)
_DECILES = np.arange(1, 10) / 10
# A column has drifted if its total variation distance is at least 0.15, and significant.
_MIN_DISTANCE, _ALPHA = 0.15, 1e-4


def compute_histogram(kind: str, values: np.ndarray, edges: np.ndarray | None) -> np.ndarray:
    """Return the (n_bins,) counts of one column. The last bin has NaN and the rare categories.

    For a nominal column, `values` are level codes by descending frequency. For text they are
    lengths, binned by powers of two. Numbers and dates are binned at `edges`.
    """
    bins = np.asarray(_FIXED_EDGES.get(kind, edges)).searchsorted(values)
    return np.bincount(np.where(np.isnan(values), _N_BINS - 1, bins), minlength=_N_BINS)


def find_drifted_columns(
    old_frame: pd.DataFrame, new_frame: pd.DataFrame, kinds: dict[str, str], rules: ColumnRules
) -> list[str]:
    """Return the columns in `kinds` that differ between the two frames, by descending distance."""
    new_frame = new_frame.iloc[:: len(new_frame) // _MAX_NEW_ROWS + 1]
    frame = pd.concat([old_frame[list(kinds)], new_frame[list(kinds)]], ignore_index=True)
    table = build_typed_table(frame, np.full(len(frame), -1), replace(rules, kinds=kinds))
    histograms = {}
    for name, kind in kinds.items():
        parts = np.split(_to_histogram_values(table.parsed_frame[name], kind), [len(old_frame)])
        histograms[name] = np.array([compute_histogram(kind, part, _DECILES) for part in parts])
    return rank_drifted_columns(histograms)


def _to_histogram_values(column: pd.Series, kind: str) -> np.ndarray:
    """Return the `values` for `compute_histogram`. Numbers and dates become ranks in (0, 1]."""
    if kind == "nominal":  # A missing cell has the code 0.
        return column.value_counts().index.get_indexer(column) + 1
    values = column.astype(object).str.len() if kind == "text" else column.rank(pct=True)
    return values.to_numpy(float)


def rank_drifted_columns(histograms: Mapping[str, np.ndarray]) -> list[str]:
    """Return the columns whose (2, n_bins) old and new counts differ, by descending distance."""
    distances = {}
    for name, counts in histograms.items():
        old_fractions, new_fractions = counts / counts.sum(axis=1, keepdims=True)
        if (distance := abs(old_fractions - new_fractions).sum() / 2) < _MIN_DISTANCE:
            continue
        # This is the G-test. Pearson's would be significant for one cell in a new bin.
        test = chi2_contingency(counts[:, counts.any(axis=0)], lambda_="log-likelihood")
        if test.pvalue < _ALPHA:
            distances[name] = distance
    return sorted(distances, key=distances.__getitem__, reverse=True)
