"""Candidates: the batches of pseudo-labeled rows among which a ranker chooses."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import Protocol

import numpy as np

GROUPS = ((0, 0), (0, 1), (1, 0), (1, 1))  # (view, class). A candidate has two rows of each.
CANDIDATE_SIZE = 2 * len(GROUPS)
N_CANDIDATES = 1296  # As in the paper: 6 ways to take two of four rows, in each of four groups.
MIN_POOL = 16  # Four rows for each group.


@dataclass(frozen=True)
class Candidates:
    """The rows that are proposed in one round, and the batches that are formed from them.

    Attributes
    ----------
    rows : (n_rows,) indices of the proposed rows in the table
    labels : (n_rows,) each row's pseudo-label, 0 or 1
    views : (n_rows,) the view that proposed each row
    members : (n_candidates, 8) indices into `rows`, two for each of `GROUPS` in turn
    adds_mask : (n_candidates,) False for the empty candidate, whose members are ignored
    """

    rows: np.ndarray
    labels: np.ndarray
    views: np.ndarray
    members: np.ndarray
    adds_mask: np.ndarray

    def __len__(self) -> int:
        return len(self.members)

    def rows_of(self, candidate: int) -> np.ndarray:
        """Return the indices into `rows` of the rows that `candidate` adds."""
        return self.members[candidate, : CANDIDATE_SIZE if self.adds_mask[candidate] else 0]

    @cached_property
    def member_indices(self) -> np.ndarray:
        """`members` as (8, n_candidates), since NumPy is fastest with the long axis last."""
        return np.ascontiguousarray(self.members.T)

    def gather_pairs(self, matrix: np.ndarray) -> np.ndarray:
        """Return each candidate's block of (..., n_rows, n_rows), as (..., 8, 8, n_candidates)."""
        flat = matrix.astype(np.float32).reshape(*matrix.shape[:-2], -1)
        return flat.take(self._pair_indices, axis=-1, mode="wrap")

    def scatter_to_rows(self, values: np.ndarray) -> np.ndarray:
        """Scatter (8, n_candidates) `values` into a zero array of shape (n_rows, n_candidates)."""
        scattered = np.zeros((len(self.rows), len(self)), dtype=np.float32)
        scattered.ravel()[self._scatter_indices] = values
        return scattered

    @cached_property
    def _pair_indices(self) -> np.ndarray:
        return (self.member_indices * len(self.rows))[:, None] + self.member_indices

    @cached_property
    def _scatter_indices(self) -> np.ndarray:
        return self.member_indices * len(self) + np.arange(len(self))


class Proposer(Protocol):
    def __call__(
        self, pool: np.ndarray, logits: np.ndarray, prior: float, rng: np.random.Generator
    ) -> Candidates:
        """Return candidates from `pool`, given (2, n_pool) `logits` and the `prior` of class 1."""


@dataclass(frozen=True)
class ConfidentRowProposer:
    """Draws each group's rows from the most confident of the pool, and forms 1,296 batches.

    With 4 rows per group these are all possible batches. With 2 there is only one, that of
    standard co-training.
    """

    n_per_group: int
    top_fraction: float
    follows_prior: bool = False  # Scale `top_fraction` by each class's prior.
    adds_empty_candidate: bool = False

    def __call__(
        self, pool: np.ndarray, logits: np.ndarray, prior: float, rng: np.random.Generator
    ) -> Candidates:
        size = min(self.n_per_group, len(pool) // len(GROUPS))
        available_mask = np.ones(len(pool), dtype=bool)
        orders = logits.argsort(axis=1)
        drawn = []
        for view, label in GROUPS:
            order = orders[view, ::-1] if label else orders[view]
            fraction = self.top_fraction
            if self.follows_prior:
                fraction *= 2 * (prior if label else 1 - prior)
            n_confident = int(fraction * len(pool))
            n_top = max(size, int(np.count_nonzero(available_mask[order[:n_confident]])))
            # Enough even if all earlier draws are in it.
            head = order[: n_confident + len(GROUPS) * size]
            top = head[available_mask[head]][:n_top]
            drawn.append(top[rng.choice(n_top, size, replace=False)])
            available_mask[drawn[-1]] = False

        members = _sample_members(size, rng)
        adds_mask = np.ones(len(members), dtype=bool)
        if self.adds_empty_candidate:
            members, adds_mask = np.vstack([members, members[:1]]), np.append(adds_mask, False)
        views, labels = np.repeat(GROUPS, size, axis=0).T
        return Candidates(pool[np.concatenate(drawn)], labels, views, members, adds_mask)


def _sample_members(size: int, rng: np.random.Generator) -> np.ndarray:
    """Sample distinct ways to take two of `size` rows from each group, as (n_candidates, 8)."""
    pairs = _list_pairs(size)
    n_batches = len(pairs) ** len(GROUPS)
    ids = rng.choice(n_batches, min(n_batches, N_CANDIDATES), replace=False)
    digits = np.unravel_index(ids, (len(pairs),) * len(GROUPS))
    members = [(pairs.T + group * size).take(digit, axis=1) for group, digit in enumerate(digits)]
    return np.vstack(members).T


@cache
def _list_pairs(size: int) -> np.ndarray:
    return np.array(list(combinations(range(size), 2)))
