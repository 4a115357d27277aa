"""The forest ranker: the paper's meta-model, a random forest that is stored as plain arrays."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from comet_torch.cotraining.metafeatures.container import MetaFeatureNames, MetaFeatures
from comet_torch.cotraining.rankers.base import TrainedRanker
from comet_torch.models.provenance import RankerProvenance
from comet_torch.models.trees import export_forest, predict_forest
from comet_torch.utils.serialization import Arrays


def flatten_features(features: MetaFeatures) -> np.ndarray:
    """Return the forest's input matrix, with one row per candidate.

    The columns are the candidate's meta-features, their z-scores among the reference candidates,
    the mean meta-features of its rows, whether it adds rows, and the round's meta-features.
    """
    values, adds_mask = features.candidates, features.adds_mask[:, None]
    reference = values[features.reference_mask] if features.reference_mask.any() else values
    scale = reference.std(axis=0, dtype=float) + 1e-7
    z_scores = (values - reference.mean(axis=0, dtype=float)) / scale
    row_means = features.rows[features.members.T].mean(axis=0) * adds_mask
    round_values = np.broadcast_to(features.round, (len(values), len(features.round)))
    return np.hstack([values, z_scores, row_means, adds_mask, round_values], dtype=np.float32)


def get_column_names(names: MetaFeatureNames) -> list[str]:
    """Return the name of the meta-feature behind each column of `flatten_features`."""
    return [*names.candidate, *names.candidate, *names.row, "batch.adds_rows", *names.round]


@dataclass(frozen=True, repr=False)
class ForestRanker(TrainedRanker):
    """Scores candidates with a random forest. `nodes` and `depth` come from `export_forest`."""

    kind = "forest"
    nodes: Arrays
    depth: int

    @classmethod
    def from_sklearn(cls, forest: Any, provenance: RankerProvenance) -> Self:
        """Convert a fitted regressor, or a classifier whose last class is the positive one."""
        return cls(provenance, *export_forest(forest))

    def _compute_scores(self, features: MetaFeatures) -> np.ndarray:
        return predict_forest(self.nodes, self.depth, flatten_features(features))

    def _export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        return {"depth": self.depth}, self.nodes

    @classmethod
    def _from_parameters(cls, provenance: RankerProvenance, config: dict, arrays: Arrays) -> Self:
        return cls(provenance, arrays, config["depth"])
