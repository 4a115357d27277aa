"""Rankers that need no training."""

import zlib
from dataclasses import dataclass

import numpy as np

from comet_torch.cotraining.metafeatures.container import MetaFeatures, get_family
from comet_torch.cotraining.metafeatures.custom import MetaFeature

#: For each preset, the single meta-feature that ranks best on the tuning suite.
RULE_FEATURES = frozendict(paper="teacher.expected_auc_gain", default="committee.refined_auc_gain")


@dataclass(frozen=True)
class RuleRanker:
    """Ranks candidates by the value of one candidate-level meta-feature."""

    feature: str
    meta_features: tuple[MetaFeature, ...] = ()

    @property
    def candidate_feature_names(self) -> tuple[str, ...]:
        """The names of the candidate-level meta-features that it reads."""
        return (self.feature,)

    @property
    def families(self) -> set[str]:
        """The families of the meta-features that it reads."""
        return {get_family(self.feature)}

    def score(self, features: MetaFeatures) -> np.ndarray:
        """Return each candidate's value of `feature`."""
        if self.feature not in features.names.candidate:
            raise ValueError(f"This preset has no meta-feature {self.feature!r} to rank by.")
        return features.column(self.feature)


class ConfidenceRanker:
    """Standard co-training, which prefers the rows that the proposing view is confident of.

    The loop offers it a single candidate: the most confident rows of the whole pool.
    """

    families = ("batch",)

    def score(self, features: MetaFeatures) -> np.ndarray:
        """Return the mean confidence of each candidate's rows."""
        return features.column("batch.own_score_mean")


class RandomRanker:
    """The baseline that picks a candidate at random."""

    families = ("instance",)

    def score(self, features: MetaFeatures) -> np.ndarray:
        """Return uniform random scores, seeded by `features` so that runs are reproducible."""
        seed = zlib.crc32(features.rows.tobytes())
        return np.random.default_rng(seed).random(features.n_candidates)
