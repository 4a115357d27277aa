"""The H exact Gaussian processes in each of the teacher's layers, with kernels set by its tokens.

Equation numbers refer to Rasmussen and Williams (2006).
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from comet_torch.models.tabular.teacher import layers
from comet_torch.models.tabular.teacher.features import EncodedCells
from comet_torch.models.tabular.teacher.layers import create_linear, normalize_tokens

_N_COLUMN_PARAMETERS, _N_TABLE_PARAMETERS = 4, 6  # Hyperparameters of each kernel.
_N_LEARNED = 4  # The number of a row's learned projections that each kernel takes as coordinates.
# The scale of each term of the kernel when the network's factor for it is 1.
_RELEVANCE_SCALE, _LINEAR_SCALE, _LEARNED_SCALE, _WHITENED_SCALE = 1.5, 0.4, 0.15, 0.1
_MIN_NOISE, _NOISE_SCALE = 0.02, 0.6
_MIN_VARIANCE, _TYPICAL_NOISE = 0.01, 0.2
# The number of values that each process outputs: for each row, for the table, and for each column.
_N_ROW_OUTPUTS, _N_FIT_METRICS, _N_GRADIENTS = 3, 4, 4


class KernelInputs(NamedTuple):
    """Rows as the inputs of each kernel."""

    mixed: Tensor  # (B, H, N, D) each column as a mixture of value, rank and step
    coordinates: Tensor  # (B, H, N, D + _N_LEARNED) scaled by relevance, then the learned ones


class CompositeKernel:
    """Matérn 3/2 on the coordinates, plus linear on the mixed and the whitened columns, plus 1.

    Parameters
    ----------
    per_column : (B, _N_COLUMN_PARAMETERS * H, D) unconstrained hyperparameters
    per_table : (B, _N_TABLE_PARAMETERS * H, 1) likewise
    """

    def __init__(self, per_column: Tensor, per_table: Tensor) -> None:
        relevance, slope, rank_mix, step_mix = per_column.chunk(_N_COLUMN_PARAMETERS, 1)
        factors = layers.compute_bounded_exp(per_table, 4, softness=2).chunk(_N_TABLE_PARAMETERS, 1)
        precision, self._amplitude, linear, self._partial, self._full, self._learned = factors
        self.relevance = _RELEVANCE_SCALE * precision * (2 * relevance).softmax(-1)  # (B, H, D)
        self.linear_weights = _LINEAR_SCALE * linear * (2 * slope).softmax(-1)
        self._rank_mix, self._step_mix = rank_mix.sigmoid(), (2 * step_mix - 2).sigmoid()

    def embed_rows(self, cells: EncodedCells, learned: Tensor) -> KernelInputs:
        """Return the kernel inputs of rows with the (B, N, n_projections) `learned` projections."""
        mixed = torch.lerp(cells.values[:, None], cells.ranks[:, None], self._rank_mix[:, :, None])
        mixed = torch.lerp(mixed, cells.steps[:, None], self._step_mix[:, :, None])
        extra = learned.unflatten(-1, (-1, _N_LEARNED)).transpose(1, 2)[:, : mixed.shape[1]]
        extra = _LEARNED_SCALE * self._learned[..., None] * extra
        scaled = mixed * (self.relevance + 1e-9).sqrt()[:, :, None]
        return KernelInputs(mixed, torch.cat([scaled, extra], -1))

    def __call__(
        self, rows: KernelInputs, cells: EncodedCells, labeled: KernelInputs
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (B, H, N, L) covariance, the (B, H, N) variance, and the Matérn's decay."""
        X, Z = rows.coordinates, labeled.coordinates
        squared_norms = X.square().sum(-1, keepdim=True) + Z.square().sum(-1)[:, :, None]
        distances = ((squared_norms - 2 * X @ Z.mT).clamp(min=0) + 1e-4).sqrt()
        decay = self._amplitude[..., None] * (-distances).exp()
        weighted = rows.mixed * self.linear_weights[:, :, None]
        partial, full = _WHITENED_SCALE * self._partial, _WHITENED_SCALE * self._full
        cross = partial[..., None] * cells.whitened[:, :1] + full[..., None] * cells.whitened[:, 1:]
        diagonal = partial * cells.whitened_self[:, :1] + full * cells.whitened_self[:, 1:]
        covariance = (1 + distances) * decay + weighted @ labeled.mixed.mT + cross + 1
        return covariance, self._amplitude + (weighted * rows.mixed).sum(-1) + diagonal + 1, decay


class _CholeskyInverse(torch.autograd.Function):
    """The inverse of positive definite matrices, with a gradient of two matrix products."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> Tensor:
        inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(matrix).L)
        ctx.save_for_backward(inverse)
        return inverse

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (inverse,) = ctx.saved_tensors
        return -inverse @ gradient @ inverse


class GaussianProcessFit(NamedTuple):
    """H Gaussian processes, fitted to the labeled rows."""

    kernel: CompositeKernel
    labeled: KernelInputs
    inverse: Tensor  # (B, H, L, L) the inverse of the covariance plus noise
    alpha: Tensor  # (B, H, L) that inverse times the targets
    metrics: Tensor  # (B, 1, _N_FIT_METRICS * H) the quality of the leave-one-out predictions

    def compute_posterior(self, covariance: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior mean and variance, each (B, H, N), by equations 2.25 and 2.26."""
        explained = ((covariance @ self.inverse) * covariance).sum(-1)
        return (covariance * self.alpha[:, :, None]).sum(-1), variance - explained

    def append_metrics(self, features: Tensor) -> Tensor:
        """Append `metrics` to each token's `features`."""
        return torch.cat([features, self.metrics.expand(-1, features.shape[1], -1)], -1)


class GaussianProcessBlock(nn.Module):
    """Column tokens set the kernels, and labeled row tokens their own targets and noise.

    All of it runs in float32.
    """

    def __init__(self, width: int, n_kernels: int) -> None:
        super().__init__()
        self.column_head = create_linear(width, _N_COLUMN_PARAMETERS * n_kernels, 0.3)
        self.table_head = create_linear(width, _N_TABLE_PARAMETERS * n_kernels, 0.3)
        self.row_head = create_linear(width, 2 * n_kernels, 0.1)
        n_row_outputs = (_N_ROW_OUTPUTS + _N_FIT_METRICS) * n_kernels
        self.row_projection = create_linear(n_row_outputs, width, 0.7)
        n_column_outputs = (_N_GRADIENTS + _N_FIT_METRICS) * n_kernels
        self.column_projection = create_linear(n_column_outputs, width, 0.5)

    def fit(
        self, rows: Tensor, columns: Tensor, learned: Tensor, cells: EncodedCells, signs: Tensor
    ) -> tuple[GaussianProcessFit, Tensor, Tensor, KernelInputs]:
        """Return the fit to a context, its row and column token updates, and its kernel inputs."""
        n_labels, columns = signs.shape[1], normalize_tokens(columns)
        per_column = self.column_head(columns).mT
        kernel = CompositeKernel(per_column, self.table_head(columns.mean(1))[..., None])
        inputs = kernel.embed_rows(cells, learned)
        labeled = KernelInputs._make(tensor[:, :, :n_labels] for tensor in inputs)
        covariance, prior_variance, decay = kernel(inputs, cells, labeled)

        noise, weight = self.row_head(normalize_tokens(rows[:, :n_labels])).mT.chunk(2, 1)
        noise = _MIN_NOISE + _NOISE_SCALE * F.softplus(noise)
        targets = signs[:, None] * weight.tanh().exp()
        inverse = _CholeskyInverse.apply(covariance[:, :, :n_labels] + torch.diag_embed(noise))
        alpha = (inverse @ targets[..., None])[..., 0]
        precision = inverse.diagonal(dim1=-2, dim2=-1)
        # Labeled rows get their leave-one-out mean and variance, by equation 5.12.
        held_out = targets - alpha / precision, 1 / precision - noise
        margin = signs[:, None] * _compute_z_score(*held_out)
        scores = [F.logsigmoid(2 * margin), (3 * margin).tanh(), (alpha * targets).asinh()]
        metrics = torch.stack([*scores, precision.log()], -1).mean(2).flatten(1)[:, None]
        fit = GaussianProcessFit(kernel, labeled, inverse, alpha, metrics)

        pool = fit.compute_posterior(covariance[:, :, n_labels:], prior_variance[..., n_labels:])
        mean, variance = (torch.cat(pair, -1) for pair in zip(held_out, pool, strict=True))
        gradients = _compute_likelihood_gradients(fit, decay[:, :, :n_labels])
        column_update = self.column_projection(fit.append_metrics(gradients))
        return fit, self._compute_row_update(fit, mean, variance), column_update, inputs

    def predict(
        self, fit: GaussianProcessFit, learned: Tensor, cells: EncodedCells
    ) -> tuple[Tensor, KernelInputs]:
        """Return the token update and the kernel inputs of query rows."""
        inputs = fit.kernel.embed_rows(cells, learned)
        covariance, variance, _ = fit.kernel(inputs, cells, fit.labeled)
        return self._compute_row_update(fit, *fit.compute_posterior(covariance, variance)), inputs

    def _compute_row_update(
        self, fit: GaussianProcessFit, mean: Tensor, variance: Tensor
    ) -> Tensor:
        log_std = (variance.clamp(min=0) + _MIN_VARIANCE).log() / 2
        outputs = torch.cat([mean.asinh(), _compute_z_score(mean, variance).asinh(), log_std], 1)
        return self.row_projection(fit.append_metrics(outputs.mT))


def _compute_z_score(mean: Tensor, variance: Tensor) -> Tensor:
    return mean / (variance.clamp(min=0) + _MIN_VARIANCE + _TYPICAL_NOISE).sqrt()


@torch.no_grad()
def _compute_likelihood_gradients(fit: GaussianProcessFit, decay: Tensor) -> Tensor:
    """Return (B, D, _N_GRADIENTS * H) gradients of the log marginal likelihood (equation 5.9).

    They are with respect to each column's relevance and linear weight.
    """
    X, alpha, inverse, kernel = fit.labeled.mixed, fit.alpha, fit.inverse, fit.kernel
    weights = (alpha[..., None] * alpha[:, :, None] - inverse) * decay
    relevance = ((weights @ X) * X - weights.sum(-1, keepdim=True) * X.square()).sum(2)
    effect, variance = (alpha[..., None] * X).sum(2), ((inverse @ X) * X).sum(2) + 1e-3
    linear = [effect / variance.sqrt(), kernel.linear_weights * (effect**2 - variance)]
    return torch.cat([relevance * kernel.relevance, relevance / 10, *linear], 1).asinh().mT
