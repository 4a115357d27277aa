"""Statistics that several meta-feature families share."""

import numpy as np

EPSILON = 1e-6
SAMPLE_SIZE = 384  # Score distributions and their changes are measured on this many pool rows.

#: Meta-feature values by name.
type FeatureColumns = dict[str, np.ndarray]


def compute_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean along the last axis, without the overhead of `np.mean` on small arrays."""
    return np.add.reduce(values, axis=-1) / values.shape[-1]


def compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the z-scores, mean and standard deviation of `values` along the last axis."""
    mean = compute_mean(values)
    centered = values - mean[..., None]
    sd = np.sqrt(np.vecdot(centered, centered) / values.shape[-1])
    return centered / (sd[..., None] + EPSILON), mean, sd


def standardize(values: np.ndarray) -> np.ndarray:
    """Return the z-scores of `values` along the last axis."""
    return compute_moments(values)[0]


def append_combined(logits: np.ndarray) -> np.ndarray:
    """Append the sum of the two views' logits, which multiplies their probabilities."""
    return np.concatenate([logits, logits[:1] + logits[1:]])
