"""The teacher network and its checkpoints. It has one token per row and per column, in no order.

In each layer the rows update the columns, the columns set the kernels of a few Gaussian processes,
and their predictions update the rows. `encode_context` does this for a context and caches each
layer's state, and `predict_logits` passes queries through the same steps.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from comet_torch.models.tabular.teacher import features, gaussian_process, layers
from comet_torch.models.tabular.teacher.features import CellEncoder, ContextStatistics, EncodedCells
from comet_torch.models.tabular.teacher.layers import create_linear, normalize_tokens, split_heads
from comet_torch.utils.serialization import CHECKPOINT_DIRECTORY, load_arrays, save_arrays
from comet_torch.utils.torch_utils import to_arrays, to_tensors, use_torch_seed

TEACHER_KIND = "teacher"
SHIPPED_TEACHER_PATH = CHECKPOINT_DIRECTORY / "teacher.safetensors"
_N_PROJECTIONS = 32  # The width of the columns' message to a row, and of a row's to its neighbors.
_PROJECTION_LIMIT = 2
_SHARPNESS = 6  # The inverse temperature of the attention to neighbors.
_MASKED_LOGIT = -1e9
_LOGIT_GAIN = 3
# The name in a state dict, and so in checkpoints, of each submodule whose attribute name differs.
_STORED_NAMES = frozendict(
    row_embedding="embed_rows",
    column_embedding="embed_columns",
    column_update="columns",
    basis_projection="project",
    input_projection="hear",
    message_projection="message",
    output_projection="out",
    edge_bias="edge",
    neighbor_value="share",
    feed_forward="feed",
    gaussian_processes="processes",
    column_head="per_column",
    table_head="per_table",
    row_head="per_row",
    row_projection="to_rows",
    column_projection="to_columns",
)
_ATTRIBUTE_NAMES = frozendict({stored: name for name, stored in _STORED_NAMES.items()})


@dataclass(frozen=True)
class TeacherArchitecture:
    """The size of the network. The defaults are the shipped teacher's."""

    width: int = 128
    n_layers: int = 8
    n_kernels: int = 3

    def to_dict(self) -> dict[str, int]:
        """Return the `config` entry of a checkpoint."""
        return {"width": self.width, "n_layers": self.n_layers, "n_kernels": self.n_kernels}

    @classmethod
    def from_dict(cls, config: Mapping[str, int]) -> TeacherArchitecture:
        """Return the architecture in the `config` entry of a checkpoint."""
        return cls(config["width"], config["n_layers"], config["n_kernels"])


class _LayerCache(NamedTuple):
    """The state that one layer computes from a context and reuses for queries."""

    projection: Tensor  # (B, D * N_BASIS, _N_PROJECTIONS)
    fit: gaussian_process.GaussianProcessFit
    keys: Tensor  # (B, N_HEADS, L, width / N_HEADS) of the labeled rows
    values: Tensor  # The same shape.
    neighbor_keys: Tensor  # (B, M, n_coordinates + 1) the first kernel's inputs, and squared norm
    neighbor_values: Tensor  # (B, M, _N_PROJECTIONS)


class ContextCache(NamedTuple):
    """All the state of a context that queries need."""

    encoder: CellEncoder
    statistics: ContextStatistics
    layer_caches: list[_LayerCache]


class _TeacherLayer(nn.Module):
    """One round of column update, Gaussian processes, and attention between rows."""

    def __init__(self, width: int, n_kernels: int) -> None:
        super().__init__()
        self.column_update = layers.ColumnUpdate(width)
        self.basis_projection = create_linear(width, features.N_BASIS * _N_PROJECTIONS, 0.3)
        self.gate = create_linear(width, _N_PROJECTIONS, 0.3)
        self.input_projection = create_linear(_N_PROJECTIONS, width, 0.3)
        self.gaussian_processes = gaussian_process.GaussianProcessBlock(width, n_kernels)
        self.query, self.key_value = create_linear(width, width), create_linear(width, 2 * width)
        self.neighbor_value = create_linear(width, _N_PROJECTIONS)
        self.sharpness = create_linear(width, 1, 0.1)
        self.output_projection = create_linear(width + _N_PROJECTIONS, width, layers.RESIDUAL_GAIN)
        self.feed_forward = layers.FeedForward(width)

    def encode_context(
        self, rows: Tensor, columns: Tensor, cells: EncodedCells, statistics: ContextStatistics
    ) -> tuple[Tensor, Tensor, _LayerCache]:
        """Return the context's new (B, M, width) rows and (B, D, width) columns, and the cache."""
        columns = self.column_update(rows, columns, cells.basis, statistics)
        # Each column weights the basis functions of its cells, and each row sums them.
        normalized = normalize_tokens(columns)
        gates = ((2 * self.gate(normalized)).softmax(1) + 1e-8).sqrt()[:, :, None]
        weights = self.basis_projection(normalized).unflatten(-1, (features.N_BASIS, -1))
        projection = (weights * gates).flatten(1, 2)
        learned = cells.basis @ projection
        scale = torch.rsqrt(1 + (learned / _PROJECTION_LIMIT).square().mean(1, keepdim=True))
        rows = rows + self.input_projection(learned * scale)

        fit, row_update, column_update, inputs = self.gaussian_processes.fit(
            rows, columns, learned * scale, cells, statistics.signs
        )
        rows, points = rows + row_update, inputs.coordinates[:, 0]
        normalized = normalize_tokens(rows)
        keys, values = self.key_value(normalized[:, : statistics.signs.shape[1]]).chunk(2, -1)
        neighbor_keys = torch.cat([points, points.square().sum(-1, keepdim=True)], -1)
        attention = split_heads(keys), split_heads(values), neighbor_keys
        cache = _LayerCache(projection * scale, fit, *attention, self.neighbor_value(normalized))
        return self._attend(rows, points, cache, is_context=True), columns + column_update, cache

    def update_queries(self, rows: Tensor, cells: EncodedCells, cache: _LayerCache) -> Tensor:
        """Return the new (B, N, width) tokens of query rows."""
        learned = cells.basis @ cache.projection
        row_update, inputs = self.gaussian_processes.predict(cache.fit, learned, cells)
        rows = rows + self.input_projection(learned) + row_update
        return self._attend(rows, inputs.coordinates[:, 0], cache, is_context=False)

    def _attend(self, rows: Tensor, points: Tensor, cache: _LayerCache, is_context: bool) -> Tensor:
        """Update `rows` by attention to the labeled rows, and to their neighbors in the context."""
        normalized = normalize_tokens(rows)
        query = split_heads(self.query(normalized))
        attended = F.scaled_dot_product_attention(query, cache.keys, cache.values)
        # The negative squared distance is 2 a·b - |b|², up to a term that softmax ignores.
        factor = layers.compute_bounded_exp(self.sharpness(normalized), bound=3, softness=3)
        neighbor_query = _SHARPNESS * factor * F.pad(2 * points, (0, 1), value=-1)
        logits = neighbor_query @ cache.neighbor_keys.mT
        if is_context:  # A row is not its own neighbor.
            logits.diagonal(dim1=1, dim2=2).fill_(_MASKED_LOGIT)
        update = [layers.join_heads(attended), logits.softmax(-1) @ cache.neighbor_values]
        return self.feed_forward(rows + self.output_projection(torch.cat(update, -1)))


class TeacherNetwork(nn.Module):
    """A binary in-context classifier. Its state dict has the keys that checkpoints store."""

    def __init__(self, architecture: TeacherArchitecture) -> None:
        super().__init__()
        self.architecture, width, depth = architecture, architecture.width, architecture.n_layers
        self.row_embedding = create_linear(features.N_ROW_FEATURES, width)
        self.column_embedding = create_linear(features.N_COLUMN_FEATURES, width)
        stack = (_TeacherLayer(width, architecture.n_kernels) for _ in range(depth))
        self.layers: Any = nn.ModuleList(stack)
        self.head = create_linear(width, 1, 0.1)
        self.register_state_dict_post_hook(partial(_rename_keys, _STORED_NAMES))
        self.register_load_state_dict_pre_hook(partial(_rename_keys, _ATTRIBUTE_NAMES))

    def encode_context(self, X: Tensor, y: Tensor) -> tuple[ContextCache, Tensor]:
        """Encode a (B, M, D) context `X`, whose first rows have the (B, L) labels `y`, 0 or 1.

        Also returns the (B, M - L) logits of its unlabeled rows, which the training loss uses.
        """
        encoder = CellEncoder(X, y)
        cells, layer_caches = encoder(X), []
        statistics = ContextStatistics(encoder, cells, y)
        rows = self.row_embedding(statistics.compute_row_features(cells, is_context=True))
        columns = self.column_embedding(statistics.column_features)
        for layer in self.layers:
            rows, columns, cache = layer.encode_context(rows, columns, cells, statistics)
            layer_caches.append(cache)
        logits = self._compute_logits(rows[:, y.shape[1] :])
        return ContextCache(encoder, statistics, layer_caches), logits

    def predict_logits(self, context: ContextCache, X: Tensor) -> Tensor:
        """Return the (B, N) logits of class 1 for the (B, N, D) queries `X`."""
        cells = context.encoder(X)
        rows = self.row_embedding(context.statistics.compute_row_features(cells, is_context=False))
        for layer, cache in zip(self.layers, context.layer_caches, strict=True):
            rows = layer.update_queries(rows, cells, cache)
        return self._compute_logits(rows)

    def _compute_logits(self, rows: Tensor) -> Tensor:
        return _LOGIT_GAIN * self.head(normalize_tokens(rows))[..., 0]


def _rename_keys(names: Mapping[str, str], _: nn.Module, state: dict, *_hook_args: object) -> None:
    """Translate each dotted part of the keys of `state` by `names`, in place, as a torch hook."""
    for key in list(state):
        state[".".join(names.get(part, part) for part in key.split("."))] = state.pop(key)


def save_teacher(path: Path, network: TeacherNetwork, training: dict[str, Any]) -> None:
    """Write a checkpoint with float16 weights, and with `training` as the record of the run."""
    config = network.architecture.to_dict()
    metadata = {"kind": TEACHER_KIND, "config": config, "training": training}
    weights = to_arrays(network.state_dict())
    save_arrays(path, metadata, {key: array.astype(np.float16) for key, array in weights.items()})


def load_teacher(path: Path = SHIPPED_TEACHER_PATH) -> TeacherNetwork:
    """Return the float32 network at `path`. It is cached, so callers must not modify it."""
    if not path.is_file():
        raise ValueError(f"No teacher at {path}. Give the path of a checkpoint of that kind.")
    return _load_cached(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _load_cached(path: Path, mtime_ns: int) -> TeacherNetwork:
    """Load the checkpoint at `path`. `mtime_ns` serves only as part of the cache key."""
    metadata, arrays = load_arrays(path, (TEACHER_KIND,))
    with use_torch_seed(0):
        network = TeacherNetwork(TeacherArchitecture.from_dict(metadata["config"]))
    network.load_state_dict(to_tensors(arrays))
    return network.requires_grad_(False)
