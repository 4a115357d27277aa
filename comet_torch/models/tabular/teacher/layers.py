"""The teacher's attention and feed-forward blocks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from comet_torch.models.tabular.teacher.features import N_BASIS, N_EDGE_FEATURES, ContextStatistics

N_HEADS = 4
RESIDUAL_GAIN = 0.2  # Residual branches start small, so that the stack starts near the identity.
_MESSAGE_WIDTH = 12  # The size of a row's message to each basis function.
_CONTEXT_GAIN = 4  # Scales means over the context to the size of the labeled rows' z-scores.
_MESSAGE_LIMIT = 4
_EDGE_GAIN = 3


def normalize_tokens(tokens: Tensor) -> Tensor:
    """Apply RMS normalization, with no learned scale, to the last axis."""
    return F.rms_norm(tokens, tokens.shape[-1:], eps=1e-5)


def create_linear(n_inputs: int, n_outputs: int, gain: float = 1.0) -> nn.Linear:
    """Return a linear layer with zero bias and normal weights of scale `gain` / sqrt(fan-in)."""
    layer = nn.Linear(n_inputs, n_outputs)
    nn.init.normal_(layer.weight, std=gain / math.sqrt(n_inputs))
    nn.init.zeros_(layer.bias)
    return layer


def split_heads(tokens: Tensor) -> Tensor:
    """Reshape (B, N, width) to (B, N_HEADS, N, width / N_HEADS)."""
    return tokens.unflatten(-1, (N_HEADS, -1)).transpose(1, 2)


def join_heads(tokens: Tensor) -> Tensor:
    """Invert `split_heads`."""
    return tokens.transpose(1, 2).flatten(2)


def compute_bounded_exp(logits: Tensor, bound: float, softness: float) -> Tensor:
    """Return a positive factor between exp(-bound) and exp(bound) that increases with `logits`."""
    return (bound * (logits / softness).tanh()).exp()


class FeedForward(nn.Module):
    """A residual SwiGLU block (Shazeer, 2020)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up = create_linear(width, 4 * width)
        self.down = create_linear(2 * width, width, RESIDUAL_GAIN)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the updated tokens."""
        gate, value = self.up(normalize_tokens(tokens)).chunk(2, -1)
        return tokens + self.down(F.silu(gate) * value)


class ColumnUpdate(nn.Module):
    """Updates the column tokens by messages from the rows, and then by self-attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.message_projection = create_linear(width, 2 * _MESSAGE_WIDTH)
        self.input_projection = create_linear(4 * N_BASIS * _MESSAGE_WIDTH, width, 0.5)
        self.qkv = create_linear(width, 4 * width)
        self.edge_bias = create_linear(N_EDGE_FEATURES, N_HEADS)
        self.output_projection = create_linear(2 * width, width, RESIDUAL_GAIN)
        self.feed_forward = FeedForward(width)

    def forward(
        self, rows: Tensor, columns: Tensor, basis: Tensor, statistics: ContextStatistics
    ) -> Tensor:
        """Return new (B, D, width) `columns`, given the context's (B, M, width) `rows`."""
        columns = columns + self._aggregate_messages(rows, basis, statistics.signs.shape[1])
        query, key, value, signed_value = self.qkv(normalize_tokens(columns)).chunk(4, -1)
        logits = split_heads(query) @ split_heads(key).mT / math.sqrt(key.shape[-1] / N_HEADS)
        bias = _EDGE_GAIN * self.edge_bias(statistics.edge_features).permute(0, 3, 1, 2)
        attended = join_heads((logits + bias).softmax(-1) @ split_heads(value))
        degree = 1 + statistics.edge_features[..., 0].sum(-1, keepdim=True)
        update = torch.cat([attended, statistics.correlation @ signed_value / degree], -1)
        return self.feed_forward(columns + self.output_projection(update))

    def _aggregate_messages(self, rows: Tensor, basis: Tensor, n_labels: int) -> Tensor:
        """Return column updates from how each basis function covaries with the rows' messages."""
        labeled, context = self.message_projection(normalize_tokens(rows)).chunk(2, -1)
        labeled = labeled[:, :n_labels] - labeled[:, :n_labels].mean(1, keepdim=True)
        labeled_sums = basis[:, :n_labels].mT @ labeled / math.sqrt(n_labels)
        context_sums = basis.mT @ context * (_CONTEXT_GAIN / rows.shape[1])
        sums = torch.cat([labeled_sums, context_sums], -1)
        messages = sums.unflatten(1, (-1, N_BASIS)).flatten(2)
        messages = messages * torch.rsqrt(1 + (messages / _MESSAGE_LIMIT).square())
        return self.input_projection(torch.cat([messages, messages.square() / 2], -1))
