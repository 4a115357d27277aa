"""The set-aware MLP that scores a round's candidates, and its baseline with fixed weights."""

from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from comet_torch.models.text import rounds
from comet_torch.models.text.rounds import N_PRIOR_FEATURES, N_SCORES, TextMetaFeatures
from comet_torch.models.text.views import ViewKind
from comet_torch.utils.serialization import Arrays
from comet_torch.utils.torch_utils import limit_torch_threads, to_arrays, to_tensors, use_torch_seed

_INITIAL_WEIGHT = 0.1  # Before training, both networks sum all scores with this weight.
#: The name that a checkpoint stores for each attribute of the networks.
_STORED_NAMES = frozendict(
    view_encoder="view",
    view_context="trust",
    view_weights="weights",
    prior_head="table",
    input_weights="first",
    prior_weights="sizes",
    hidden_layer="second",
    output_layer="out",
    row_context="of_row",
    class_context="of_class",
)


class TextSetAwareMLP(nn.Module):
    """Scores a candidate within three sets: the views, its row's classes and its class's rows.

    It accepts any number of each, in any order (Zaheer et al., 2017). A hypernetwork computes the
    weights of each view's scores from that view's features.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self._split_sizes = [N_SCORES, 2 * N_SCORES * width, width]
        self.view_encoder = nn.Sequential(nn.Linear(rounds.N_VIEW_FEATURES, width), nn.GELU())
        self.view_context = nn.Sequential(nn.Linear(2 * width, width), nn.GELU())
        self.view_weights = nn.Linear(width, sum(self._split_sizes))
        self.prior_head = nn.Linear(width, N_PRIOR_FEATURES)
        self.input_weights = nn.Parameter(torch.randn(2, N_SCORES, width) / 6)
        self.prior_weights = nn.Parameter(torch.randn(N_PRIOR_FEATURES, width) / 3)
        self.hidden_layer = nn.Linear(width, width, bias=False)
        self.output_layer = nn.Linear(width, 1, bias=False)
        self.row_context, self.class_context = nn.Linear(width, width), nn.Linear(width, width)
        heads = nn.ModuleList([self.view_weights, self.prior_head, self.output_layer])
        with torch.no_grad():
            for parameter in heads.parameters():
                parameter.mul_(0.1)

    def forward(self, features: TextMetaFeatures) -> Tensor:
        """Return the (n_rows, n_classes) logits."""
        proba, fit_rows = torch.from_numpy(features.previous_proba), slice(features.n_fit_rows)
        scores = torch.from_numpy(features.scores).flatten(0, 1)
        priors = torch.from_numpy(features.prior_features).flatten(1).T
        x = scores.flatten(1).T  # (n_candidates, n_views * N_SCORES)

        views = self.view_encoder(torch.from_numpy(features.view_features))
        mean_view = views.mean(dim=0)
        context = self.view_context(torch.cat([views, mean_view.expand_as(views)], dim=1))
        skip_weights, deltas, bias = self.view_weights(context).split(self._split_sizes, dim=1)
        weights = self.input_weights + deltas.unflatten(1, self.input_weights.shape) / 4
        score_weights, margin_weights = weights.transpose(0, 1).flatten(1, 2)

        # A margin is a score minus the row's maximum, so the maxima need one product for each row.
        hidden = torch.addmm(x @ (score_weights + margin_weights), priors, self.prior_weights)
        row_bias = bias.sum(dim=0) - scores.amax(dim=2).T @ margin_weights
        hidden = hidden.unflatten(0, proba.shape).add_(row_bias[:, None]).relu_()
        weighted = proba[..., None] * hidden
        class_means = weighted[fit_rows].sum(dim=0) / (proba[fit_rows].sum(dim=0)[:, None] + 1)
        hidden = self.hidden_layer(hidden) + self.row_context(weighted.sum(dim=1))[:, None]
        hidden = hidden.add_(self.class_context(class_means)).relu_()
        skip = x @ (_INITIAL_WEIGHT + skip_weights.flatten()) + priors @ self.prior_head(mean_view)
        return skip.view_as(proba) + 3 * self.output_layer(hidden)[..., 0]


class FixedWeightNetwork(nn.Module):
    """A linear baseline: a weight for each score of each kind of view, in round 0 and after it."""

    def __init__(self) -> None:
        super().__init__()
        self.view_weights = nn.Parameter(torch.full((2, len(ViewKind), N_SCORES), _INITIAL_WEIGHT))
        self.prior_weights = nn.Parameter(torch.zeros(2, N_PRIOR_FEATURES))

    def forward(self, features: TextMetaFeatures) -> Tensor:
        """Return the (n_rows, n_classes) logits."""
        stage, priors = min(features.round_index, 1), torch.from_numpy(features.prior_features)
        weights = F.embedding(torch.from_numpy(features.view_kinds), self.view_weights[stage])
        logits = torch.tensordot(weights, torch.from_numpy(features.scores), 2)
        return logits + torch.tensordot(self.prior_weights[stage], priors, 1)


class TextRankerNetworks(nn.ModuleDict):
    """The networks of one checkpoint: the ranker, and its ablations without MLP or rounds."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self[rounds.NETWORK] = TextSetAwareMLP(width)
        self[rounds.FIXED_WEIGHTS] = FixedWeightNetwork()
        self[rounds.NO_ROUNDS] = TextSetAwareMLP(width)

    @classmethod
    def from_arrays(cls, width: int, arrays: Arrays) -> Self:
        """Build the networks from the `arrays` of a checkpoint."""
        with use_torch_seed(0):
            networks = cls(width)
            state = {key: arrays[_get_stored_key(key)] for key in networks.state_dict()}
            networks.load_state_dict(to_tensors(state))
        return networks

    def to_arrays(self) -> Arrays:
        """Return the weights under the keys that a checkpoint stores."""
        return {_get_stored_key(key): array for key, array in to_arrays(self.state_dict()).items()}


def _get_stored_key(key: str) -> str:
    """Translate a `state_dict` key, NETWORK.ATTRIBUTE[.SUFFIX], to its key in a checkpoint."""
    network_name, attribute, *suffix = key.split(".")
    return ".".join([network_name, _STORED_NAMES[attribute], *suffix])


def score_with_network(network: nn.Module, features: TextMetaFeatures) -> np.ndarray:
    """Return the (n_rows, n_classes) logits of `network`, on one thread and without gradients."""
    with limit_torch_threads(), torch.inference_mode():
        return network(features).numpy()
