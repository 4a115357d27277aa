"""Scoring of user-proposed batches of pseudo-labels with a trained ranker."""

from typing import Any

import numpy as np
import pandas as pd

from comet_torch.cotraining.loop import Proposal, make_scorer
from comet_torch.cotraining.presets import get_preset
from comet_torch.cotraining.rankers.base import TrainedRanker
from comet_torch.cotraining.setup import Setup
from comet_torch.cotraining.strategies import resolve_ranker
from comet_torch.learners.candidates import CANDIDATE_SIZE, GROUPS, Candidates
from comet_torch.learners.state import State
from comet_torch.models.dataset import MAX_POOL_ROWS
from comet_torch.preprocessing.labels import Labels, parse_labels
from comet_torch.preprocessing.validation import build_label_rules, to_frame, to_target_series
from comet_torch.utils.parallel import limit_threads

_ROWS_PER_CLASS = CANDIDATE_SIZE // 2


def score_candidates(
    X: Any,
    y: Any,
    rows: Any,
    labels: Any,
    ranker: Any = "neural",
    *,
    preset: str | None = None,
    unlabeled: Any = "auto",
    random_state: int = 0,
) -> np.ndarray:
    """Score batches of pseudo-labels by their expected benefit to the learners; higher is better.

    The ranker compares the batches with each other, so scores are not comparable across calls.

    Parameters
    ----------
    X, y : array-like
        A partly labeled table of two classes, as for `CoMetClassifier.fit`.
    rows : array of shape (n_candidates, 8)
        The indices into X of each batch's unlabeled rows.
    labels : array of shape (n_candidates, 8) or (8,)
        The pseudo-label of each row. Every batch has four rows of each class.
    ranker : str, path or ranker, default="neural"
        An argument or the result of `load_ranker`.
    preset : {"default", "paper"}, optional
        The preset of a shipped ranker. A checkpoint records its own.
    unlabeled : "auto" or a label value, default="auto"
        The marker of unlabeled rows, as in `CoMetClassifier`.
    random_state : int, default=0

    Returns
    -------
    ndarray of shape (n_candidates,)

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y_true = load_breast_cancer(return_X_y=True)
    >>> y = np.where(np.arange(len(X)) % 10 == 0, y_true, -1)
    >>> zeros, ones = (np.flatnonzero((y < 0) & (y_true == label))[:4] for label in (0, 1))
    >>> correct, incorrect = np.append(zeros, ones), np.append(ones, zeros)
    >>> int(score_candidates(X, y, [incorrect, correct], [0, 0, 0, 0, 1, 1, 1, 1]).argmax())
    1
    """
    loaded = resolve_ranker(ranker, preset)
    preset = loaded.provenance.preset if isinstance(loaded, TrainedRanker) else preset
    frame, target = to_frame(X), to_target_series(y, X)
    parsed = parse_labels(target, build_label_rules(target, unlabeled))
    if len(parsed.classes) != 2 or len(frame) != len(target):
        raise ValueError("Scoring needs two classes, and one value of y for each row of X.")
    batches = _sort_batches(np.asarray(rows), np.asarray(labels, dtype=object), parsed)

    if len(proposed := np.unique(batches)) > MAX_POOL_ROWS:
        raise ValueError(f"rows has {len(proposed):,} distinct rows, over {MAX_POOL_ROWS:,}.")

    # A large pool is subsampled, so the proposed rows come first.
    class_indices = parsed.class_indices
    shuffled = np.random.default_rng(random_state).permutation(np.flatnonzero(class_indices < 0))
    pool = pd.unique(np.append(proposed, shuffled))[:MAX_POOL_ROWS]
    used = np.union1d(np.flatnonzero(class_indices >= 0), pool)
    variant = get_preset(preset or "default")
    with limit_threads():
        setup = Setup(frame.iloc[used], class_indices[used], variant, random_state)
        indices = pd.Index(used[setup.rows]).get_indexer(batches.ravel()).reshape(batches.shape)
        state = State.from_problem(setup.make_problem(0))
        return make_scorer(loaded)(Proposal(state, _make_candidates(indices)))


def _sort_batches(rows: np.ndarray, labels: np.ndarray, parsed: Labels) -> np.ndarray:
    """Validate the batches, and return them with their rows in the order of `GROUPS`."""
    if rows.ndim != 2 or rows.shape[1] != CANDIDATE_SIZE or rows.dtype.kind not in "iu":
        raise ValueError(f"rows must be integers of shape (n, {CANDIDATE_SIZE}), got {rows.shape}.")
    if len(invalid := np.setdiff1d(rows, np.flatnonzero(parsed.class_indices < 0))):
        raise ValueError(f"rows contains {invalid[0]}, which is not the index of an unlabeled row.")
    one_hot = np.broadcast_to(labels, rows.shape)[..., None] == parsed.classes.astype(object)
    if (one_hot.sum(axis=1) != _ROWS_PER_CLASS).any() or (np.diff(np.sort(rows)) == 0).any():
        classes = parsed.classes.tolist()
        raise ValueError(f"Each batch needs {_ROWS_PER_CLASS} distinct rows for each of {classes}.")
    by_class = np.take_along_axis(rows, one_hot[..., 1].argsort(axis=1, kind="stable"), axis=1)
    return by_class.reshape(-1, 2, 2, 2).swapaxes(1, 2).reshape(rows.shape)


def _make_candidates(row_indices: np.ndarray) -> Candidates:
    """Return the batches as `Candidates`, in which each (row, group) pair occurs once."""
    roles = np.repeat(np.arange(len(GROUPS)), 2)
    distinct, members = np.unique(row_indices * len(GROUPS) + roles, return_inverse=True)
    views, labels = np.array(GROUPS)[distinct % len(GROUPS)].T
    adds_mask = np.ones(len(row_indices), dtype=bool)
    rows, members = distinct // len(GROUPS), members.reshape(row_indices.shape)
    return Candidates(rows=rows, labels=labels, views=views, members=members, adds_mask=adds_mask)
