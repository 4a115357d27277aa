"""The co-training loop, which fitting, data collection and the study share."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from comet_torch.cotraining.metafeatures.container import FAMILIES, MetaFeatures
from comet_torch.cotraining.metafeatures.custom import MetaFeature, append_custom_features
from comet_torch.cotraining.metafeatures.extraction import extract_meta_features
from comet_torch.cotraining.metafeatures.score_change import ScoreChange
from comet_torch.cotraining.rankers.base import Ranker
from comet_torch.learners.candidates import MIN_POOL, Candidates, Proposer
from comet_torch.learners.lookahead import LookAhead, compute_lookaheads
from comet_torch.learners.state import Problem, State

N_ROUNDS = 20  # As in the paper.


@dataclass(frozen=True)
class Proposal:
    """A round before a candidate is chosen. Look-aheads and meta-features are computed lazily."""

    state: State
    candidates: Candidates

    @cached_property
    def lookaheads(self) -> list[LookAhead]:
        """Each view's update under every candidate."""
        return compute_lookaheads(self.state.learners, self.state.problem.views, self.candidates)

    @cached_property
    def features(self) -> MetaFeatures:
        """The meta-features of every built-in family."""
        return self.extract_features(FAMILIES)

    def extract_features(
        self, families: Collection[str], custom_functions: Iterable[MetaFeature] = ()
    ) -> MetaFeatures:
        """Return the meta-features of `families`, followed by those of `custom_functions`."""
        change = ScoreChange(self.state, self.candidates, self.lookaheads)
        features = extract_meta_features(change, families)
        return append_custom_features(features, custom_functions, self)


@dataclass(frozen=True)
class CoTrainingRound:
    """A finished round: its candidates, their scores, and the state after adding the best one."""

    proposal: Proposal
    scores: np.ndarray
    chosen_index: int
    state: State


# Returns one score per candidate; higher is better. A ranker's scorer reads only meta-features,
# while the oracle's reads the look-aheads.
type CandidateScorer = Callable[[Proposal], np.ndarray]


def make_scorer(ranker: Ranker) -> CandidateScorer:
    """Return a function that scores a proposal's candidates with `ranker`.

    If the ranker has `families`, only those are computed. If it has `meta_features`, those
    user-defined functions are evaluated too.
    """
    families = getattr(ranker, "families", None) or FAMILIES
    custom_functions = getattr(ranker, "meta_features", ())

    def score_proposal(proposal: Proposal) -> np.ndarray:
        scores = np.asarray(ranker.score(proposal.extract_features(families, custom_functions)))
        if scores.shape != (len(proposal.candidates),) or np.isnan(scores).any():
            raise ValueError(
                f"ranker.score must return one number per candidate ({len(proposal.candidates)}), "
                f"but {type(ranker).__name__} returned shape {scores.shape} or NaN."
            )
        return scores

    return score_proposal


def run_cotraining(
    problem: Problem,
    proposer: Proposer,
    scorer: CandidateScorer,
    n_rounds: int,
    rng: np.random.Generator,
    on_round: Callable[[CoTrainingRound], object] | None = None,
) -> State:
    """Run `n_rounds` rounds, or fewer if the pool is exhausted, and return the final state."""
    state = State.from_problem(problem)
    while state.round < n_rounds and len(state.pool) >= MIN_POOL:
        candidates = proposer(state.pool, state.logits[:, state.pool], problem.prior, rng)
        proposal = Proposal(state, candidates)
        scores = scorer(proposal)
        chosen_index = int(scores.argmax())
        indices = candidates.rows_of(chosen_index)
        state = state.add_pseudo_labels(candidates.rows[indices], candidates.labels[indices])
        if on_round:
            on_round(CoTrainingRound(proposal, scores, chosen_index, state))
    return state
