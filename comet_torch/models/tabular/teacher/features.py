"""The teacher's inputs: encodings of cells, and statistics of columns and rows.

All are fitted to the context, and have no trained weights.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

N_BASIS = 10  # Basis functions of each cell: its value, rank and step, and seven cosines.
N_ROW_FEATURES, N_COLUMN_FEATURES, N_EDGE_FEATURES = 8, 15, 4
_RANK_SCALE = math.sqrt(12)  # Gives uniform ranks unit variance.
# Clipping limits in standard deviations: of raw cells, before standardizing again, and after it.
_RAW_LIMIT, _WINSOR_LIMIT, _VALUE_LIMIT = 30, 5, 6
_PARTIAL_RIDGE = 0.1
_NORM_SOFTNESS = 9  # Rows with this multiple of the typical squared norm shrink by 1 / sqrt(2).
_LOG_ZERO, _MIN_LOG_EVIDENCE = -1e4, -10
_REFERENCE_LABELS, _REFERENCE_COLUMNS = 100, 16
_PAIR_SCALE = 3  # The z-score of a column pair that maps to 1.


class EncodedCells(NamedTuple):
    """Rows in every encoding that the network uses."""

    values: Tensor  # (B, N, D) standardized and winsorized
    ranks: Tensor  # (B, N, D) mid-ranks of about unit variance
    steps: Tensor  # (B, N, D) the side of the column's best threshold
    basis: Tensor  # (B, N, D * N_BASIS)
    whitened: Tensor  # (B, 2, N, L) linear kernels with the labeled rows, partly and fully whitened
    whitened_self: Tensor  # (B, 2, N) the same kernels of each row with itself


class _Standardizer:
    """Standardizes (B, N, D) values by the mean and standard deviation of `rows`."""

    def __init__(self, rows: Tensor) -> None:
        self.mean = rows.mean(1, keepdim=True)
        self.std = (rows - self.mean).square().mean(1, keepdim=True).sqrt() + 1e-6

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.std


class _BayesianStumps:
    """Each column's posterior over one threshold between its (B, L, D) labeled `quantiles`.

    On either side, the (B, L) labels `y` are Bernoulli with a Beta(1/2, 1/2) prior.
    """

    def __init__(self, quantiles: Tensor, y: Tensor) -> None:
        self.knots, order = quantiles.mT.contiguous().sort()
        positives = y[:, None].expand_as(order).gather(2, order).cumsum(-1)
        counts = torch.arange(1, y.shape[1] + 1, device=y.device, dtype=y.dtype)
        left = _compute_log_evidence(positives, counts)
        right = _compute_log_evidence(positives[..., -1:] - positives, counts[-1] - counts)
        self.gaps = self.knots.diff()
        log_prior = torch.where(self.gaps > 0, self.gaps.log(), _LOG_ZERO)
        unsplit = _compute_log_evidence(positives[..., -1:], counts[-1])
        log_posterior = (left + right)[..., :-1] - unsplit + log_prior
        self.posterior = log_posterior.softmax(-1)
        self.log_evidence = log_posterior.logsumexp(-1).clamp(min=_MIN_LOG_EVIDENCE)  # (B, D)

    def __call__(self, quantiles: Tensor) -> Tensor:
        """Return each cell's probability of lying above its column's threshold."""
        columns, last_gap = quantiles.mT.contiguous(), self.gaps.shape[-1] - 1
        gap = (torch.searchsorted(self.knots, columns, right=True) - 1).clamp(0, last_gap)
        fraction = (columns - self.knots.gather(2, gap)) / (self.gaps.gather(2, gap) + 1e-9)
        remainder = (1 - fraction.clamp(0, 1)) * self.posterior.gather(2, gap)
        cumulative = self.posterior.cumsum(-1).gather(2, gap) - remainder
        return cumulative.mT * (self.gaps.sum(-1) > 0)[:, None]


def _compute_log_evidence(positives: Tensor, counts: Tensor) -> Tensor:
    """Return the log marginal likelihood of Bernoulli labels under a Beta(1/2, 1/2) prior."""
    numerator = (positives + 0.5).lgamma() + (counts - positives + 0.5).lgamma()
    return numerator - (counts + 1.0).lgamma() - math.log(math.pi)


class _Whitener:
    """Decorrelates columns as far as `ridge` allows, and scales rows to about unit norm."""

    def __init__(self, rows: Tensor, ridge: float) -> None:
        X = rows.double()
        eye = torch.eye(X.shape[2], device=X.device, dtype=X.dtype)
        factor = torch.linalg.cholesky_ex(X.mT @ X / X.shape[1] + ridge * eye).L
        self.axes = torch.linalg.solve_triangular(factor, eye.expand_as(factor), upper=False).mT

    def __call__(self, rows: Tensor) -> Tensor:
        whitened = rows.double() @ self.axes
        squared_norm = rows.shape[2] + whitened.square().sum(-1, keepdim=True) / _NORM_SOFTNESS
        return (whitened * squared_norm.rsqrt()).to(rows.dtype)


class CellEncoder:
    """Fits the encodings to a (B, M, D) `context`, whose first rows have the (B, L) labels `y`.

    Attributes
    ----------
    binary_mask : (B, D) the columns with at most two values
    tie_rates : (B, D) the mean fraction of rows that tie with a cell
    stumps : each column's posterior over a threshold
    """

    def __init__(self, context: Tensor, y: Tensor) -> None:
        (_, n_context, n_columns), n_labels = context.shape, y.shape[1]
        self._sorted = context.mT.contiguous().sort().values
        n_gaps = (self._sorted.diff() > 0).sum(-1)
        self.binary_mask, self._varying_mask = n_gaps <= 1, (n_gaps > 0)[:, None]
        lower, upper = self._compute_cdf_bounds(context)
        quantiles, self.tie_rates = (lower + upper) / 2, (upper - lower).mean(1) - 1 / n_context

        self._raw_scaler = _Standardizer(context)
        winsorized = self._standardize(context).clamp(-_WINSOR_LIMIT, _WINSOR_LIMIT)
        self._winsorized_scaler = _Standardizer(winsorized)
        self.stumps = _BayesianStumps(quantiles[:, :n_labels], y)
        self._step_mean = self.stumps(quantiles).mean(1, keepdim=True)
        self._frequencies = torch.arange(2, N_BASIS - 1, device=context.device, dtype=context.dtype)
        self._cosine_mean = self._compute_cosines(quantiles).mean(1, keepdim=True)

        raw, values, _ = self._scale(context, quantiles)
        # Full whitening needs more rows than columns, so its ridge grows as the two counts meet.
        full_ridge = 1e-8 + _PARTIAL_RIDGE * (n_columns / n_context) ** 8
        self._whiteners = _Whitener(values, _PARTIAL_RIDGE), _Whitener(raw, full_ridge)
        self._whitened_labeled = self._whiten(values[:, :n_labels], raw[:, :n_labels])

    def __call__(self, rows: Tensor) -> EncodedCells:
        """Return the encodings of (B, N, D) `rows`."""
        quantiles = torch.add(*self._compute_cdf_bounds(rows)) / 2
        raw, values, ranks = self._scale(rows, quantiles)
        steps = 2 * (self.stumps(quantiles) - self._step_mean)
        cosines = self._compute_cosines(quantiles) - self._cosine_mean
        parts = [torch.stack([values, ranks, steps], -1), cosines * (2 / self._frequencies).sqrt()]
        whitened, basis = self._whiten(values, raw), torch.cat(parts, -1).flatten(2)
        kernels = whitened @ self._whitened_labeled.mT, whitened.square().sum(-1)
        encodings = map(Tensor.contiguous, (values, ranks, steps, basis))
        return EncodedCells._make([*encodings, *kernels])

    def _compute_cdf_bounds(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fractions of the context's cells that are below, and at most, each cell."""
        columns, n_context = rows.mT.contiguous(), self._sorted.shape[-1]
        lower = torch.searchsorted(self._sorted, columns)
        upper = torch.searchsorted(self._sorted, columns, right=True)
        return lower.mT.to(rows.dtype) / n_context, upper.mT.to(rows.dtype) / n_context

    def _standardize(self, rows: Tensor) -> Tensor:
        return self._raw_scaler(rows).clamp(-_RAW_LIMIT, _RAW_LIMIT) * self._varying_mask

    def _scale(self, rows: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return `rows` standardized, winsorized, and as ranks."""
        raw, ranks = self._standardize(rows), (quantiles - 0.5) * _RANK_SCALE * self._varying_mask
        winsorized = self._winsorized_scaler(raw.clamp(-_WINSOR_LIMIT, _WINSOR_LIMIT))
        values = winsorized.clamp(-_VALUE_LIMIT, _VALUE_LIMIT)
        return raw, torch.where(self.binary_mask[:, None], ranks, values), ranks

    def _compute_cosines(self, quantiles: Tensor) -> Tensor:
        cosines = (math.pi * quantiles[..., None] * self._frequencies).cos()
        return cosines * ~self.binary_mask[:, None, :, None]

    def _whiten(self, values: Tensor, raw: Tensor) -> Tensor:
        return torch.stack([self._whiteners[0](values), self._whiteners[1](raw)], 1)


class ContextStatistics:
    """The statistics of a context, from its `cells` and (B, L) labels `y`, that start the tokens.

    Attributes
    ----------
    signs : (B, L) the labels as -1 and 1
    correlation : (B, D, D) the columns' rank correlations, with zeros on the diagonal
    edge_features : (B, D, D, N_EDGE_FEATURES) of each pair of columns
    column_features : (B, D, N_COLUMN_FEATURES)
    """

    def __init__(self, encoder: CellEncoder, cells: EncodedCells, y: Tensor) -> None:
        (n_tables, n_context, n_columns), n_labels = cells.ranks.shape, y.shape[1]
        self.signs = 2 * y - 1
        sizes = (n_labels / _REFERENCE_LABELS, n_columns / _REFERENCE_COLUMNS, n_context / n_labels)
        log_sizes = (y.new_full((n_tables,), math.log(size)) for size in sizes)
        self._table_features = torch.stack([self.signs.mean(1), *log_sizes], -1)[:, None]

        eye = torch.eye(n_columns, device=y.device, dtype=y.dtype).expand(n_tables, -1, -1)
        ranks, labeled = _Standardizer(cells.ranks)(cells.ranks), cells.ranks[:, :n_labels]
        self.correlation = ranks.mT @ ranks / n_context * (1 - eye)
        # The z-scores of each column, and of each pair's product, against the label.
        signed = labeled * _Standardizer(self.signs[..., None])(self.signs[..., None])
        main_effects = signed.sum(1) / math.sqrt(n_labels)
        pairs = signed.mT @ labeled / math.sqrt(n_labels) * (1 - eye) / _PAIR_SCALE
        similarity, interaction = self.correlation**2, pairs**2
        edges = [similarity, interaction, pairs * self.correlation, eye]
        self.edge_features = torch.stack(edges, -1)
        features = [
            encoder.binary_mask.to(y.dtype),
            encoder.tie_rates,
            (cells.values**3).mean(1).asinh(),
            (cells.values**4).mean(1).log1p(),
            (cells.values * cells.ranks).mean(1),
            similarity.amax(-1),
            similarity.sum(-1).log1p(),
            interaction.amax(-1).log1p(),
            interaction.mean(-1).log1p(),
            encoder.stumps.log_evidence.asinh() / 2,
            main_effects.square().log1p(),
        ]
        self.column_features = self._append_table_features(features)

    def compute_row_features(self, cells: EncodedCells, is_context: bool) -> Tensor:
        """Return (B, N, N_ROW_FEATURES): the label, whether there is one, and the row's norms."""
        signs = self.signs if is_context else self.signs[:, :0]
        signs = F.pad(signs, (0, cells.ranks.shape[1] - signs.shape[1]))
        norms = cells.whitened_self[:, 0].log1p(), cells.ranks.square().mean(-1)
        return self._append_table_features([signs, signs.abs(), *norms])

    def _append_table_features(self, features: list[Tensor]) -> Tensor:
        table_features = self._table_features.expand(-1, features[0].shape[1], -1)
        return torch.cat([torch.stack(features, -1), table_features], -1)
