"""The neural ranker: a multilayer perceptron (MLP) that scores each candidate within its set."""

from dataclasses import astuple, dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from comet_torch.cotraining.metafeatures.container import MetaFeatureNames, MetaFeatures, get_family
from comet_torch.cotraining.rankers.base import TrainedRanker
from comet_torch.models.provenance import RankerProvenance
from comet_torch.utils.serialization import Arrays
from comet_torch.utils.torch_utils import limit_torch_threads, to_arrays, to_tensors, use_torch_seed

_MAX_Z = 5.0  # Clips standardized inputs, so that an out-of-distribution table cannot dominate.
_INITIAL_GAIN = 0.02  # Scores start nearly equal, so that the loss's sharp softmax is not peaked.
_ROUND_SCALE = 0.1  # Round features identify the table, so they are learned slowly.
# The key in a checkpoint of each `NetworkConfig` field, in order.
_CONFIG_KEYS = ("n_hidden", "set_context", "row_pooling", "without", "bounded")
# The name in a checkpoint of each `SetAwareMLP` attribute, where it is not the attribute's own.
_STORED_NAMES = frozendict(
    empty_embedding="empty", input_layer="first", hidden_layer="second", context="from_rivals"
)


@dataclass(frozen=True)
class NetworkConfig:
    """The architecture of `SetAwareMLP`.

    Attributes
    ----------
    n_hidden : the width of every layer
    set_context : whether each candidate is scored relative to the reference candidates
    row_pooling : whether the meta-features of a candidate's rows are used
    without : meta-feature families to ignore, for ablations
    bounded : whether the nonlinear part of the score is limited to the range from -1 to 1
    """

    n_hidden: int = 32
    set_context: bool = True
    row_pooling: bool = True
    without: tuple[str, ...] = ()
    bounded: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "without", tuple(self.without))  # JSON gives a list.
        if self.n_hidden < 1:
            raise ValueError(f"n_hidden must be at least 1, got {self.n_hidden}.")

    def to_dict(self) -> dict[str, Any]:
        """Return the settings under the keys of the checkpoint format."""
        return dict(zip(_CONFIG_KEYS, astuple(self), strict=True))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Return the settings of a checkpoint. Every network of format version 1 was bounded."""
        return cls(*itemgetter(*_CONFIG_KEYS)({"bounded": True} | stored))


class FeatureTensors(NamedTuple):
    """The arrays of `MetaFeatures` for a minibatch of rounds. Each round is a set of candidates."""

    round: Tensor  # (n_sets, n_round_features)
    rows: Tensor  # (n_sets, n_rows, n_row_features)
    candidates: Tensor  # (n_sets, n_candidates, n_candidate_features)
    members: Tensor  # (n_sets, n_candidates, 8)
    adds_mask: Tensor  # (n_sets, n_candidates), False for the empty candidate
    reference_mask: Tensor  # (n_sets, n_candidates), True for those that form the context


class FeatureScaler(nn.Module):
    """Standardizes features by the training data. An ignored or constant feature becomes zero."""

    mean: Tensor
    scale: Tensor

    def __init__(self, names: tuple[str, ...], ignored_families: tuple[str, ...]) -> None:
        super().__init__()
        self.used_mask = [get_family(name) not in ignored_families for name in names]
        self.register_buffer("mean", torch.zeros(len(names)))
        self.register_buffer("scale", torch.ones(len(names)))

    def fit(self, values: Tensor) -> None:
        """Set the mean and the scale from (..., n_features) `values`."""
        std, self.mean = torch.std_mean(values.flatten(0, -2), dim=0)
        self.scale = torch.where(torch.tensor(self.used_mask) & (std > 1e-7), 1 / std, 0.0)

    def forward(self, values: Tensor) -> Tensor:
        """Return the z-scores of (..., n_features) `values`."""
        return (values - self.mean) * self.scale


class SetAwareMLP(nn.Module):
    """Scores each candidate from its features, its rows, the other candidates and the round.

    The score is linear in the candidate's z-scores within its set and in its rows' features, plus
    a two-layer correction. Attribute names are checkpoint keys; see `_STORED_NAMES`.
    """

    def __init__(self, names: MetaFeatureNames, config: NetworkConfig) -> None:
        super().__init__()
        self.config, width = config, config.n_hidden
        n_round, n_row, n_candidate = map(len, names)  # The number of features at each level.
        self.normalize_round = FeatureScaler(names.round, config.without)
        self.normalize_row = FeatureScaler(names.row, config.without)
        self.normalize_candidate = FeatureScaler(names.candidate, config.without)
        self.embed_round = nn.Linear(n_round + 2 * n_candidate, width)
        self.embed_row = nn.Sequential(nn.Linear(n_row, width), nn.ReLU(), nn.Linear(width, width))
        self.skip_row = nn.Linear(n_row, 1, bias=False)
        self.skip = nn.Linear(n_candidate, 1, bias=False)
        self.empty_embedding = nn.Parameter(torch.zeros(width + 1))
        self.input_layer = nn.Linear(n_candidate, width)
        self.hidden_layer = nn.Linear(width, width)
        self.context = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, 1, bias=False)
        for layer in (self.skip_row, self.skip, self.output):
            layer.weight.data *= _INITIAL_GAIN

    def fit_normalization(self, inputs: FeatureTensors) -> None:
        """Fit the scaler of each level of meta-features to a sample of training rounds."""
        self.normalize_round.fit(inputs.round)
        self.normalize_row.fit(inputs.rows)
        self.normalize_candidate.fit(inputs.candidates)

    def forward(self, inputs: FeatureTensors) -> Tensor:
        """Return (n_sets, n_candidates) scores."""
        weights = inputs.reference_mask.unsqueeze(1).float()  # (n_sets, 1, n_candidates)
        weights = weights / weights.sum(dim=2, keepdim=True).clamp(min=1)
        z, moments = self._standardize_in_set(self.normalize_candidate(inputs.candidates), weights)
        round_z = self.normalize_round(inputs.round).clamp(-_MAX_Z, _MAX_Z).unsqueeze(1)
        # What a round's candidates share is multiplied once, not once per candidate.
        shared = self.embed_round(torch.cat([round_z, moments], dim=-1) * _ROUND_SCALE)
        pooled = self._pool_rows(inputs)

        hidden = (self.input_layer(z) + shared + pooled[..., :-1]).relu()
        update = self.hidden_layer(hidden)
        if self.config.set_context:
            update = update + self.context(weights @ hidden)
        correction = self.output(update.relu())
        correction = correction.tanh() if self.config.bounded else correction
        return (self.skip(z) + correction).squeeze(-1) + pooled[..., -1]

    def _standardize_in_set(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return z-scores within each round's candidates, and that set's asinh mean and log std."""
        if not self.config.set_context:
            return x.clamp(-_MAX_Z, _MAX_Z), x.new_zeros(len(x), 1, 2 * x.shape[-1])
        mean = weights @ x
        centered = x - mean
        std = (weights @ centered.square()).sqrt() + 1e-4
        return (centered / std).clamp(-_MAX_Z, _MAX_Z), torch.cat([mean.asinh(), std.log() / 2], -1)

    def _pool_rows(self, inputs: FeatureTensors) -> Tensor:
        """Return the sum of each candidate's row embeddings: (n_sets, n_candidates, n_hidden + 1).

        Each row is embedded once. The last channel is the rows' linear term of the score.
        """
        adds_rows = inputs.adds_mask.unsqueeze(-1).float()
        pooled = (1 - adds_rows) * self.empty_embedding
        if not self.config.row_pooling:
            return pooled
        rows = self.normalize_row(inputs.rows).clamp(-_MAX_Z, _MAX_Z)
        embedded = torch.cat([self.embed_row(rows), self.skip_row(rows)], dim=-1)
        membership = rows.new_zeros(*inputs.adds_mask.shape, rows.shape[1])
        membership.scatter_(2, inputs.members.long(), (adds_rows / 4).expand_as(inputs.members))
        return pooled.baddbmm(membership, embedded - embedded.mean(dim=1, keepdim=True))


@dataclass(frozen=True, repr=False)
class NeuralRanker(TrainedRanker):
    """Scores candidates with a `SetAwareMLP`."""

    kind = "neural"
    network: SetAwareMLP

    def _compute_scores(self, features: MetaFeatures) -> np.ndarray:
        arrays = features.round, features.rows, features.candidates, features.members
        masks = features.adds_mask, features.reference_mask
        with limit_torch_threads(), torch.inference_mode():
            inputs = FeatureTensors(*(torch.tensor(array[None]) for array in (*arrays, *masks)))
            return self.network(inputs)[0].numpy()

    def _export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        weights = {_get_stored_key(key): value for key, value in self.network.state_dict().items()}
        return self.network.config.to_dict(), to_arrays(weights)

    @classmethod
    def _from_parameters(cls, provenance: RankerProvenance, config: dict, arrays: Arrays) -> Self:
        with use_torch_seed(0):  # Initialization must not advance torch's global generator.
            network = SetAwareMLP(provenance.names, NetworkConfig.from_dict(config))
        weights = {key: arrays[_get_stored_key(key)] for key in network.state_dict()}
        network.load_state_dict(to_tensors(weights))
        return cls(provenance, network)


def _get_stored_key(state_dict_key: str) -> str:
    """Return the key in a checkpoint of an entry of `SetAwareMLP.state_dict`."""
    attribute, dot, remainder = state_dict_key.partition(".")
    return _STORED_NAMES.get(attribute, attribute) + dot + remainder
