"""Encode the columns of a parsed table as a standardized float32 matrix.

In this module, `parsed_frame` is the result of `Schema.transform`. Each column encoder is fitted by
its constructor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer

from comet_torch.preprocessing.text import EmbeddingPcaEncoder, EmbedFunction, TfidfSvdEncoder
from comet_torch.preprocessing.transforms import Features, FeatureTransforms
from comet_torch.preprocessing.type_inference import UNUSED_KINDS, Schema
from comet_torch.preprocessing.value_parsers import extract_date_parts

_MAX_Z_SCORE = 100.0
_MAX_MAGNITUDE = 1e100  # Its square is still finite.
_MIN_INDICATOR_FRACTION = 0.01  # A missing indicator needs this fraction of rows in each state.
# From 20 rows on, one value at each end is winsorized, and one more for every 500 rows.
_MIN_WINSORIZED_ROWS, _ROWS_PER_OUTLIER = 20, 500
_OUTER_FENCE = 3.0  # In interquartile ranges: Tukey's "far out".
_MAX_COLUMN_INDICATORS = 100
_MAX_TOTAL_INDICATORS = 1200  # Over all nominal columns. This bounds memory and time.


class NoUsableColumnError(ValueError):
    """Every column of the table is constant, empty or otherwise unused."""


class _NumericEncoder:
    """Imputes medians, standardizes, drops constant columns, and appends missing indicators.

    The mean and standard deviation are winsorized, so that one outlier cannot compress its column.
    """

    def __init__(self, numbers: np.ndarray) -> None:
        missing_mask = np.isnan(numbers)
        counts = (~missing_mask).sum(axis=0)
        n_outliers = np.where(counts >= _MIN_WINSORIZED_ROWS, 1 + counts // _ROWS_PER_OUTLIER, 0)
        ranks = np.stack([n_outliers, np.maximum(counts - 1, 0) - n_outliers])
        low, high = np.take_along_axis(np.sort(numbers, axis=0), ranks, axis=0)
        self._imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        imputed = self._imputer.fit_transform(numbers)
        winsorized = np.where(low < high, imputed.clip(low, high), imputed)
        self.varying_indices = np.flatnonzero(np.ptp(winsorized, axis=0) > 0)
        self._mean = winsorized.mean(axis=0)[self.varying_indices]
        self._std = winsorized.std(axis=0)[self.varying_indices]
        self._missing_fractions = missing_mask.mean(axis=0)
        minority_fractions = np.minimum(self._missing_fractions, 1 - self._missing_fractions)
        self.indicator_indices = np.flatnonzero(minority_fractions >= _MIN_INDICATOR_FRACTION)

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        imputed, indices = self._imputer.transform(numbers), self.indicator_indices
        z_scores = (imputed[:, self.varying_indices] - self._mean) / self._std
        indicators = np.isnan(numbers[:, indices]) - self._missing_fractions[indices]
        return np.hstack([z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE), indicators])


class _DateEncoder:
    """Encodes a date as its standardized timestamp, month, day of the week and hour."""

    def __init__(self, column: pd.Series) -> None:
        # A sentinel such as 9999-12-31 is only one of the unique values, however frequent it is.
        days = pd.Series(extract_date_parts(column.to_numpy())[:, 0]).drop_duplicates()
        low, high = days.quantile(0.25, "lower"), days.quantile(0.75, "higher")
        self._fences = low - _OUTER_FENCE * (high - low), high + _OUTER_FENCE * (high - low)
        self._numeric_encoder = _NumericEncoder(self._extract_clipped_parts(column))

    def _extract_clipped_parts(self, column: pd.Series) -> np.ndarray:
        parts = extract_date_parts(column.to_numpy())
        parts[:, 0] = parts[:, 0].clip(*self._fences)
        return parts

    def __call__(self, column: pd.Series) -> np.ndarray:
        return self._numeric_encoder(self._extract_clipped_parts(column))


class _NominalEncoder:
    """One-hot encodes the frequent levels, of which a missing value may be one.

    A column with more than `max_levels` levels also gets the log count of each row's level.
    """

    def __init__(self, column: pd.Series, max_levels: int) -> None:
        codes, levels = _factorize_levels(column)
        self._level_indices = {level: index for index, level in enumerate(levels)}
        counts = np.bincount(codes)
        n_indicators = min((counts >= 2).sum(), len(levels) - 1 if len(levels) <= 2 else max_levels)
        # Two different levels are as far apart as two typical standardized numbers.
        scale = np.float32(2.0 if len(levels) == 2 else np.sqrt(2))
        # One row for each level, and a last row for any unseen level.
        level_indices = np.arange(len(levels) + 1)[:, None]
        vectors = (level_indices == (-counts).argsort(kind="stable")[:n_indicators]) * scale
        if len(levels) > max_levels:
            vectors = np.column_stack([vectors, np.log(np.append(counts, 1)).astype("f") / 2])
        self._vectors = vectors - np.average(vectors[:-1], axis=0, weights=counts).astype("f")

    def __call__(self, column: pd.Series) -> np.ndarray:
        codes, levels = _factorize_levels(column)
        level_indices = [self._level_indices.get(level, -1) for level in levels]
        return self._vectors[level_indices].take(codes, axis=0)


def _factorize_levels(column: pd.Series) -> tuple[np.ndarray, list[str | None]]:
    """Return each row's level index, and the levels in order of appearance. None is missing."""
    codes, category_indices = pd.factorize(column.array.codes)
    levels = column.array.categories.array.take(category_indices, allow_fill=True)
    return codes, levels.to_numpy(object, na_value=None).tolist()


def _compute_max_levels(level_counts: np.ndarray) -> int:
    """Return the largest limit of indicators per column that satisfies `_MAX_TOTAL_INDICATORS`."""
    limits = np.arange(1, _MAX_COLUMN_INDICATORS + 1)
    totals = np.minimum(level_counts, limits[:, None]).sum(axis=1)
    return int(limits[totals <= _MAX_TOTAL_INDICATORS].max(initial=2))


class TableEncoder:
    """Fits an encoder for each column of `parsed_frame`, according to its entry in `kinds`.

    With `embed`, text is encoded from its embeddings instead of from TF-IDF.

    Attributes
    ----------
    kinds : the given kinds, with "constant" for each column that yields no feature
    source_indices : (n_features,) the index of the column from which each feature derives
    embedded_indices : the indices of the text columns that are encoded from embeddings
    n_numeric_features : the number of leading features that are continuous numbers
    """

    def __init__(
        self, parsed_frame: pd.DataFrame, kinds: list[str], embed: EmbedFunction | None = None
    ) -> None:
        self._numeric_indices = np.flatnonzero([kind == "number" for kind in kinds])
        self._numeric_encoder = numeric = _NumericEncoder(self._extract_numbers(parsed_frame))
        self.n_numeric_features = len(numeric.varying_indices)
        nominal_frame = parsed_frame.iloc[:, [kind == "nominal" for kind in kinds]]
        max_levels = _compute_max_levels(nominal_frame.nunique(dropna=False).to_numpy())
        fit_functions: dict[str, Callable[[pd.Series], Callable[[pd.Series], np.ndarray]]] = {
            "date": _DateEncoder,
            "nominal": partial(_NominalEncoder, max_levels=max_levels),
            "text": partial(EmbeddingPcaEncoder, embed=embed) if embed else TfidfSvdEncoder,
        }
        indices = [index for index, kind in enumerate(kinds) if kind in fit_functions]
        self._encoders = {i: fit_functions[kinds[i]](parsed_frame.iloc[:, i]) for i in indices}
        self.embedded_indices = [i for i, kind in enumerate(kinds) if kind == "text" and embed]

        # Features are sorted by a random projection of their values, so that neither the order nor
        # the names of the columns change a result.
        blocks = self._encode_blocks(parsed_frame)
        projection = np.random.default_rng(0).standard_normal(len(parsed_frame))
        sort_keys = np.concatenate([projection @ block for block in blocks])
        self._order = np.lexsort([sort_keys, np.arange(len(sort_keys)) >= self.n_numeric_features])
        sources = self._numeric_indices[[*numeric.varying_indices, *numeric.indicator_indices]]
        other_sources = np.repeat(list(self._encoders), [block.shape[1] for block in blocks[1:]])
        self.source_indices = np.append(sources, other_sources).astype(int)[self._order]
        used_indices = set(self.source_indices.tolist())
        self.kinds = [
            kind if index in used_indices or kind in UNUSED_KINDS else "constant"
            for index, kind in enumerate(kinds)
        ]

    def _extract_numbers(self, parsed_frame: pd.DataFrame) -> np.ndarray:
        """Return the numeric columns, with NaN for infinity. A zero column keeps it non-empty."""
        numbers = np.zeros((len(parsed_frame), len(self._numeric_indices) + 1))
        numbers[:, :-1] = parsed_frame.iloc[:, self._numeric_indices].to_numpy(np.float64)
        return np.where(np.isinf(numbers), np.nan, numbers.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE))

    def _encode_blocks(self, parsed_frame: pd.DataFrame) -> list[np.ndarray]:
        """Return the features of all numeric columns, followed by those of each other column."""
        blocks = (encode(parsed_frame.iloc[:, index]) for index, encode in self._encoders.items())
        return [self._numeric_encoder(self._extract_numbers(parsed_frame)), *blocks]

    def transform(self, parsed_frame: pd.DataFrame) -> np.ndarray:
        """Return the (n_rows, n_features) float32 encoding of `parsed_frame`."""
        return np.hstack(self._encode_blocks(parsed_frame), dtype=np.float32).take(self._order, 1)


@dataclass(frozen=True)
class Featurizer:
    """The fitted pipeline from a user's table to `Features`: parse, encode, transform.

    Attributes
    ----------
    missing_fractions : by name, the fraction of missing values in each used column during the fit
    """

    schema: Schema
    encoder: TableEncoder
    transforms: FeatureTransforms
    missing_fractions: pd.Series

    @property
    def used_indices(self) -> np.ndarray:
        """The indices of the columns that yield at least one feature."""
        return np.unique(self.encoder.source_indices)

    def __call__(self, frame: pd.DataFrame) -> Features:
        """Return the features of the unparsed rows `frame`."""
        return self.transform(self.schema.transform(frame), frame)

    def transform(self, parsed_frame: pd.DataFrame, frame: pd.DataFrame | None = None) -> Features:
        """Return the features of parsed rows. Only a user's estimator needs the raw `frame`."""
        return Features(frame, self.encoder.transform(parsed_frame), self.transforms)


def fit_featurizer(
    parsed_frame: pd.DataFrame, schema: Schema, embed: EmbedFunction | None = None
) -> tuple[Featurizer, Features]:
    """Fit a featurizer on `parsed_frame`, and return it with the features of those rows."""
    encoder = TableEncoder(parsed_frame, schema.kinds, embed)
    if not len(encoder.source_indices):
        columns = zip(schema.columns[:5], encoder.kinds, strict=False)
        examples = ", ".join(f"{name!r} ({kind})" for name, kind in columns)
        raise NoUsableColumnError(
            f"No column can tell the classes apart: {examples}. Add columns that describe the rows."
        )
    values = encoder.transform(parsed_frame)
    transforms = FeatureTransforms(values, encoder.n_numeric_features)
    missing_fractions = parsed_frame.iloc[:, np.unique(encoder.source_indices)].isna().mean()
    featurizer = Featurizer(schema, encoder, transforms, missing_fractions)
    return featurizer, Features(None, values, transforms)
