"""`MetaFeatures`, the only input of a ranker."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

FAMILIES = ("dataset", "distribution", "instance", "batch", "lookahead", "committee", "teacher")


class MetaFeatureNames(NamedTuple):
    """Meta-feature names at each level, in column order. A name has the form ``family.feature``."""

    round: tuple[str, ...]
    row: tuple[str, ...]
    candidate: tuple[str, ...]

    @property
    def families(self) -> set[str]:
        return {get_family(name) for level in self for name in level}

    def drop_families(self, families: Collection[str]) -> MetaFeatureNames:
        """Return the names that belong to none of `families`."""
        levels = ([name for name in level if get_family(name) not in families] for level in self)
        return MetaFeatureNames(*map(tuple, levels))

    def get_indices(self, requested: MetaFeatureNames) -> list[list[int]]:
        """Return the column indices of `requested` at each level, or raise KeyError."""
        indices = ({name: index for index, name in enumerate(level)} for level in self)
        pairs = zip(indices, requested, strict=True)
        return [[index_by_name[name] for name in level] for index_by_name, level in pairs]


def get_family(name: str) -> str:
    """Return the family part of a ``family.feature`` name."""
    return name.partition(".")[0]


@dataclass(frozen=True)
class MetaFeatures:
    """One round's meta-features, all finite float32.

    Attributes
    ----------
    names : MetaFeatureNames
    round : ndarray of shape (n_round_features,)
    rows : ndarray of shape (n_rows, n_row_features)
        The meta-features of the proposed rows.
    candidates : ndarray of shape (n_candidates, n_candidate_features)
    members : ndarray of shape (n_candidates, 8)
        Each candidate's indices into `rows`.
    adds_mask : ndarray of shape (n_candidates,)
        False for the empty candidate, whose entry in `members` is ignored.
    reference_mask : ndarray of shape (n_candidates,)
        An unbiased sample of the non-empty candidates, over which set statistics are computed.
        During co-training it covers all of them. A shard also stores top-scoring candidates,
        which it excludes.
    """

    names: MetaFeatureNames
    round: np.ndarray
    rows: np.ndarray
    candidates: np.ndarray
    members: np.ndarray
    adds_mask: np.ndarray
    reference_mask: np.ndarray

    @property
    def n_candidates(self) -> int:
        return len(self.members)

    def column(self, name: str) -> np.ndarray:
        """Return the candidate-level meta-feature `name`, as (n_candidates,)."""
        return self.candidates[:, self.names.candidate.index(name)]

    def select(self, names: MetaFeatureNames) -> MetaFeatures:
        """Return a copy with only the meta-features in `names`, in that order."""
        if names == self.names:
            return self
        round_indices, row_indices, candidate_indices = self.names.get_indices(names)
        round_values, rows = self.round[round_indices], self.rows[:, row_indices]
        candidates = self.candidates[:, candidate_indices]
        return replace(self, names=names, round=round_values, rows=rows, candidates=candidates)

    def take(self, candidate_indices: np.ndarray) -> MetaFeatures:
        """Return a copy with only the candidates at `candidate_indices`, in that order."""
        fields = "candidates", "members", "adds_mask", "reference_mask"
        return replace(self, **{name: getattr(self, name)[candidate_indices] for name in fields})
