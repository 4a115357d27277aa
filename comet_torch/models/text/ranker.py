"""The trained rankers of the text model: a network, or a random forest as in the paper."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from comet_torch.models.provenance import RankerProvenance
from comet_torch.models.text import rounds
from comet_torch.models.text.rounds import N_AGREEMENT_FEATURES, ScoreFunction, TextMetaFeatures
from comet_torch.models.trees import predict_forest
from comet_torch.utils.parallel import preserve_warning_filters
from comet_torch.utils.serialization import Arrays, FormatError, save_arrays
lazy from comet_torch.models.text.ranker_network import TextRankerNetworks, score_with_network

NEURAL_KIND, FOREST_KIND = KINDS = "text ranker", "text forest"
#: The name that a forest's checkpoint stores for each `ViewKind`, in its feature importances.
_STORED_KIND_NAMES = ("meaning", "spelling", "keywords", "columns", "opinion")
_BATCH_SIZE = 4096  # Candidates, so that their paths through the trees stay in the CPU cache.
_MIN_PROBABILITY = 1e-4


def flatten_meta_features(features: TextMetaFeatures, candidates: np.ndarray) -> np.ndarray:
    """Return the forest's input rows for `candidates`, flat indices into (n_rows, n_classes).

    A forest needs a fixed number of columns, so the views of each kind are averaged. As for the
    network, each score comes with its margin to the row's maximum.
    """
    kind_indices = np.arange(len(_STORED_KIND_NAMES))
    averaging = (features.view_kinds == kind_indices[:, None]).astype(np.float32)
    averaging /= averaging.sum(axis=1, keepdims=True).clip(1)
    rows, classes = np.divmod(candidates, features.previous_proba.shape[1])
    scores = np.tensordot(averaging, features.scores[:, :, rows.min() : rows.max() + 1], 1)
    scores, local_rows = scores.reshape(-1, *scores.shape[2:]), rows - rows.min()
    scores, maxima = scores[:, local_rows, classes], scores.max(axis=2)[:, local_rows]
    agreement, task_features = np.hsplit(features.view_features, [N_AGREEMENT_FEATURES])
    shared = np.append(averaging @ agreement, task_features[0])
    shared = np.broadcast_to(shared[:, None], (len(shared), len(candidates)))
    return np.vstack([scores, scores - maxima, features.prior_features[:, rows, classes], shared]).T


def get_flat_feature_names() -> list[str]:
    """Return the name of the feature group of each column of `flatten_meta_features`."""
    scores = [f"{kind}.learner_{i}" for kind in _STORED_KIND_NAMES for i in range(rounds.N_SCORES)]
    agreement = np.repeat([f"{kind}.evidence" for kind in _STORED_KIND_NAMES], N_AGREEMENT_FEATURES)
    task = ["table.size"] * (rounds.N_VIEW_FEATURES - N_AGREEMENT_FEATURES)
    return scores * 2 + ["class.size"] * rounds.N_PRIOR_FEATURES + agreement.tolist() + task


@dataclass(frozen=True, repr=False)
class TextForest:
    """A `ScoreFunction` that estimates the probability that a candidate's class is correct."""

    nodes: Arrays
    depth: int

    def __call__(self, features: TextMetaFeatures) -> np.ndarray:
        candidates = np.arange(features.previous_proba.size)
        batches = np.array_split(candidates, -(-len(candidates) // _BATCH_SIZE))
        inputs = (flatten_meta_features(features, batch) for batch in batches)
        proba = np.concatenate([predict_forest(self.nodes, self.depth, X) for X in inputs])
        logits = np.log(proba + _MIN_PROBABILITY).astype(np.float32)
        return logits.reshape(features.previous_proba.shape)


@dataclass(frozen=True, repr=False)
class TextRanker:
    """Scores the candidates of a round on text. Pass one as `ranker=`.

    Attributes
    ----------
    kind : NEURAL_KIND or FOREST_KIND
    config, arrays : the networks' width and weights, or the forest's depth and nodes
    provenance : the datasets and settings that it was trained with
    network_name : which of a checkpoint's networks scores
    """

    kind: str
    config: dict[str, Any]
    arrays: Arrays
    provenance: RankerProvenance
    network_name: str = rounds.NETWORK

    def __repr__(self) -> str:
        return f"<{self.kind}>"

    @property
    def has_baselines(self) -> bool:
        """Whether its checkpoint also has the networks that `with_network` selects."""
        return self.kind == NEURAL_KIND

    def with_network(self, network_name: str) -> Self:
        """Return a copy that scores with the baseline "fixed_weights" or "no_rounds"."""
        return replace(self, network_name=network_name)

    def create_score_function(self, n_rounds: int) -> ScoreFunction:
        """Load the model that scores. With `n_rounds=0`, it is the network trained for that."""
        if self.kind == FOREST_KIND:
            return TextForest(self.arrays, self.config["depth"])
        with preserve_warning_filters:  # Importing torch adds filters.
            networks = TextRankerNetworks.from_arrays(self.config["width"], self.arrays)
        skips_rounds = self.network_name == rounds.NETWORK and not n_rounds
        network_name = rounds.NO_ROUNDS if skips_rounds else self.network_name
        return partial(score_with_network, networks[network_name])

    def save(self, path: str | os.PathLike) -> None:
        """Write a checkpoint that `load_ranker` reads."""
        metadata = self.provenance.to_dict() | {"kind": self.kind, "config": self.config}
        save_arrays(Path(path), metadata, self.arrays)

    @classmethod
    def from_checkpoint(cls, metadata: dict[str, Any], arrays: Arrays) -> Self:
        """Return the ranker that `save` stored as `metadata` and `arrays`."""
        if tuple(metadata["names"]) != rounds.STORED_FEATURE_NAMES:
            raise FormatError("The ranker was trained on other meta-features. Retrain it.")
        provenance = RankerProvenance.from_dict(metadata, rounds.STORED_FEATURE_NAMES)
        return cls(metadata["kind"], metadata["config"], arrays, provenance)
