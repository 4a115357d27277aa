"""Target types: how logits become probabilities, and probabilities become predicted classes.

A saved model uses this module, so it imports only NumPy.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


class TargetType(Protocol):
    """The activation function and the decision rule of one kind of classification target.

    `logits` and `proba` have the shape (n_rows, n_classes), and weights have (n_classes,).
    """

    def compute_proba(self, logits: np.ndarray) -> np.ndarray:
        """Return the class probabilities for `logits`, in the same floating-point dtype."""

    def reweight_proba(self, proba: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the probabilities after multiplying each class's prior by its weight."""

    def predict_classes(
        self, proba: np.ndarray, decision_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's predicted class index, and the probability that it is correct."""


@dataclass(frozen=True)
class Multiclass:
    """A target with exactly one class per row. This includes binary targets."""

    def compute_proba(self, logits: np.ndarray) -> np.ndarray:
        """Return the softmax of each row of `logits`."""
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def reweight_proba(self, proba: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `proba * weights`, with each row normalized to sum to 1."""
        weighted = proba * weights
        return weighted / weighted.sum(axis=1, keepdims=True)

    def predict_classes(
        self, proba: np.ndarray, decision_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's argmax of `proba * decision_weights`, and that class's probability.

        The confidence is unweighted, because the weights express costs and not evidence.
        """
        class_indices = (proba * decision_weights).argmax(axis=1)
        return class_indices, proba[np.arange(len(proba)), class_indices]


MULTICLASS = Multiclass()
