"""The ranker protocol, and the base class of the rankers that are stored as checkpoints."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from comet_torch.cotraining.metafeatures.container import MetaFeatureNames, MetaFeatures
from comet_torch.cotraining.metafeatures.custom import MetaFeature
from comet_torch.models.provenance import RankerProvenance
from comet_torch.utils.serialization import Arrays, FormatError, compute_checksum, save_arrays


@runtime_checkable
class Ranker(Protocol):
    """Any object that scores a round's candidates from their meta-features."""

    def score(self, features: MetaFeatures) -> np.ndarray:
        """Return (n_candidates,) scores, where higher is better."""


@dataclass(frozen=True, repr=False)
class TrainedRanker(ABC):
    """A ranker with learned parameters, which can be saved as a checkpoint.

    `meta_features` are the custom meta-feature functions that it reads. No checkpoint stores them.
    """

    kind: ClassVar[str]
    provenance: RankerProvenance[MetaFeatureNames]
    meta_features: tuple[MetaFeature, ...] = field(default=(), kw_only=True)

    def __repr__(self) -> str:
        return f"<{self.kind} ranker for the {self.provenance.preset} preset>"

    @property
    def candidate_feature_names(self) -> tuple[str, ...]:
        """The names of the candidate-level meta-features that it reads."""
        return self.provenance.names.candidate

    @property
    def families(self) -> set[str]:
        """The families of the meta-features that it reads."""
        return self.provenance.names.families

    def score(self, features: MetaFeatures) -> np.ndarray:
        """Return (n_candidates,) scores, where higher is better."""
        try:
            features = features.select(self.provenance.names)
        except KeyError as error:
            raise FormatError(
                f"This ranker was trained on other meta-features (preset="
                f"{self.provenance.preset!r}), such as {error}. Use that preset, or collect and "
                "train again."
            ) from error
        return self._compute_scores(features)

    def compute_fingerprint(self) -> str:
        """Return a hash of the parameters, which does not depend on the checkpoint's path."""
        return f"{self.kind} {compute_checksum(*self._export_parameters())[:16]}"

    def save(self, path: str | os.PathLike) -> None:
        """Write a checkpoint that `load_ranker` reads."""
        config, arrays = self._export_parameters()
        metadata = self.provenance.to_dict() | {"kind": self.kind, "config": config}
        save_arrays(Path(path), metadata, arrays)

    @classmethod
    def from_checkpoint(cls, metadata: dict[str, Any], arrays: Arrays) -> Self:
        """Return the ranker that `save` stored as `metadata` and `arrays`."""
        names = MetaFeatureNames(*map(tuple, metadata["names"]))
        provenance = RankerProvenance.from_dict(metadata, names)
        return cls._from_parameters(provenance, metadata["config"], arrays)

    @abstractmethod
    def _compute_scores(self, features: MetaFeatures) -> np.ndarray:
        """Return the scores for `features`, whose columns are those of `provenance.names`."""

    @abstractmethod
    def _export_parameters(self) -> tuple[dict[str, Any], Arrays]:
        """Return the config and the arrays to store."""

    @classmethod
    @abstractmethod
    def _from_parameters(cls, provenance: RankerProvenance, config: dict, arrays: Arrays) -> Self:
        """Return the ranker whose `_export_parameters` gave `config` and `arrays`."""
