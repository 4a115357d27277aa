"""The trend of the model's mean confidence as labels are added."""

from enum import Enum, auto
from typing import NamedTuple

from comet_torch.annotations.learning_curve import MIN_STEP_LABELS, ProgressStep

# The mean confidence has about one point of noise, so a trend needs this many labels.
_MIN_TREND_LABELS = 60
_MIN_GAIN_PER_100_LABELS = 0.01
# Twice that noise. A larger drop is no plateau: the task has changed, as with a new class.
_MAX_PLATEAU_DROP = 0.02
_SATURATED_CONFIDENCE = 0.99


class TrendDirection(Enum):
    """How the mean confidence responds to more labels. `SATURATED` means that it is near 1."""

    UNKNOWN = auto()
    RISING = auto()
    PLATEAU = auto()
    SATURATED = auto()


class Trend(NamedTuple):
    """The mean confidence has changed by `gain` over the last `label_count` labels."""

    direction: TrendDirection = TrendDirection.UNKNOWN
    label_count: int = 0
    gain: float = 0.0


def get_comparable_steps(steps: list[ProgressStep]) -> list[ProgressStep]:
    """Return the `steps` that have enough labels for a stable mean confidence."""
    return [step for step in steps if step.n_labels >= MIN_STEP_LABELS]


def compute_trend(steps: list[ProgressStep]) -> Trend:
    """Return the trend over the last 60 or more labels.

    All `steps` must describe one population of rows, as `labeling/progress_curve.py` ensures.
    """
    if not (steps := get_comparable_steps(steps)):
        return Trend()
    if (last := steps[-1]).mean_confidence >= _SATURATED_CONFIDENCE:
        return Trend(TrendDirection.SATURATED)
    earlier = [step for step in steps if step.n_labels <= last.n_labels - _MIN_TREND_LABELS]
    if not earlier:
        return Trend()
    if (gain := last.mean_confidence - earlier[-1].mean_confidence) < -_MAX_PLATEAU_DROP:
        return Trend()
    label_count = last.n_labels - earlier[-1].n_labels
    is_rising = gain / label_count * 100 >= _MIN_GAIN_PER_100_LABELS
    return Trend(TrendDirection.RISING if is_rising else TrendDirection.PLATEAU, label_count, gain)
