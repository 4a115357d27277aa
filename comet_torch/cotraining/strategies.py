"""Resolution of the `ranker` parameter into a way to propose and score candidates."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from comet_torch.cotraining.loop import CandidateScorer, make_scorer
from comet_torch.cotraining.metafeatures.custom import MetaFeature
from comet_torch.cotraining.presets import MOST_CONFIDENT
from comet_torch.cotraining.rankers.base import Ranker
from comet_torch.cotraining.rankers.loading import bind_meta_features, load_ranker
from comet_torch.cotraining.rankers.rules import ConfidenceRanker
from comet_torch.learners.candidates import Proposer


@dataclass(frozen=True)
class Strategy:
    """A candidate scorer, and optionally a proposer that replaces the preset's."""

    scorer: CandidateScorer
    proposer: Proposer | None = None


def strategy_for(ranker: Any, preset: str, meta_features: Iterable[MetaFeature] = ()) -> Strategy:
    """Return the strategy of `ranker`: a name, a checkpoint path or an object with `score`."""
    ranker = resolve_ranker(ranker, preset, meta_features)
    proposer = MOST_CONFIDENT if isinstance(ranker, ConfidenceRanker) else None
    return Strategy(make_scorer(ranker), proposer)


def resolve_ranker(
    ranker: Any, preset: str | None, meta_features: Iterable[MetaFeature] = ()
) -> Ranker:
    """Load `ranker` if it is a name or a path, and bind its custom `meta_features`."""
    if isinstance(ranker, str | os.PathLike):
        ranker = load_ranker(ranker, preset)
    if not isinstance(ranker, Ranker):
        raise ValueError(
            "ranker must be a name, a checkpoint's path, or an object with a score(features) "
            f"method, got {ranker!r}."
        )
    return bind_meta_features(ranker, meta_features)
