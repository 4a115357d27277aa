"""Compute the geometry of the charts, which `macros.html` draws as inline SVG."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from comet_torch.annotations.learning_curve import ProgressStep
from comet_torch.labeling.report.trend import get_comparable_steps
from comet_torch.metrics.intervals import AccuracyEstimate

type Ticks = dict[float, str]


class CoveragePoint(NamedTuple):
    """The fraction of the predictions with at least `min_confidence`, and their accuracy."""

    min_confidence: float
    coverage: float
    estimate: AccuracyEstimate


@dataclass
class Chart:
    """A chart's axes, and its marks in SVG coordinates. An axis spans its first to its last tick.

    Attributes
    ----------
    lines : each series' name, and its SVG points
    band : the SVG points of a shaded interval
    bars : each bar's left, top, width, height and tooltip
    """

    x_title: str
    y_title: str
    x_ticks: Ticks
    y_ticks: Ticks
    lines: dict[str, str] = field(default_factory=dict)
    band: str = ""
    bars: list[tuple[float, float, float, float, str]] = field(default_factory=list)
    # The plot area, within the template's viewBox of 360 by 230.
    left, right, top, bottom = 52, 342, 12, 188

    def scale_x(self, value: float) -> float:
        """Return the SVG coordinate of `value` on the horizontal axis."""
        return _scale_value(value, self.x_ticks, self.left, self.right)

    def scale_y(self, value: float) -> float:
        """Return the SVG coordinate of `value` on the vertical axis."""
        return _scale_value(value, self.y_ticks, self.bottom, self.top)

    def format_points(self, x_values: Iterable[float], y_values: Iterable[float]) -> str:
        """Return the SVG `points` attribute for these values, without those where y is NaN."""
        pairs = [(x, y) for x, y in zip(x_values, y_values, strict=True) if np.isfinite(y)]
        # A polyline of one point is drawn only if that point is repeated.
        return " ".join(f"{self.scale_x(x)},{self.scale_y(y)}" for x, y in pairs[:1] + pairs)


def _scale_value(value: float, ticks: Ticks, start: float, end: float) -> float:
    """Map `value` linearly from the range of `ticks` to the range from `start` to `end`."""
    return round(float(np.interp(value, [min(ticks), max(ticks)], [start, end])), 1)


def _build_percent_ticks(min_value: float) -> Ticks:
    """Return ticks at round percentages, from at most `min_value` to 100%."""
    step = 5 if min_value >= 0.8 else 10 if min_value >= 0.5 else 20
    start = min(int(min_value * 100) // step * step, 100 - step)
    return {percent / 100: f"{percent}%" for percent in range(start, 101, step)}


def _build_count_ticks(max_count: int) -> Ticks:
    """Return up to six ticks at round numbers, from 0 to at least `max_count`."""
    steps = (mantissa * 10**exponent for exponent in range(9) for mantissa in (1, 2, 5))
    step = next(step for step in steps if 5 * step >= max_count)
    ticks = range(0, max(max_count, 1) + step, step)
    return {tick: f"{tick // 1000}k" if tick and step >= 1000 else str(tick) for tick in ticks}


def build_confidence_chart(confidence: np.ndarray) -> Chart:
    """Return a histogram of `confidence`, in bins of five points."""
    counts = np.bincount(np.rint(confidence * 1000).astype(int) // 50, minlength=20)
    x_ticks = _build_percent_ticks(float(confidence.min()))
    chart = Chart("Confidence", "Rows", x_ticks, _build_count_ticks(int(counts.max())))
    for bin_index in np.flatnonzero(counts):
        low, high, count = bin_index / 20, (bin_index + 1) / 20, int(counts[bin_index])
        left, right, top = chart.scale_x(low), chart.scale_x(high), chart.scale_y(count)
        tooltip = f"{low:.0%} to {high:.0%}: {count:,}"
        chart.bars.append((left + 1, top, right - left - 2, chart.bottom - top, tooltip))
    return chart


def build_coverage_chart(curve: Sequence[CoveragePoint], y_title: str) -> Chart:
    """Return a chart of accuracy against coverage, with the confidence interval as a band."""
    coverage, estimates = [point.coverage for point in curve], [point.estimate for point in curve]
    low, high = [estimate.low for estimate in estimates], [estimate.high for estimate in estimates]
    ticks = _build_percent_ticks(0), _build_percent_ticks(min(low))
    chart = Chart("Share of rows kept", y_title, *ticks)
    chart.lines[y_title] = chart.format_points(coverage, (point.accuracy for point in estimates))
    chart.band = chart.format_points(coverage + coverage[::-1], low + high[::-1])
    return chart


def build_progress_chart(steps: list[ProgressStep], has_sample: bool) -> Chart | None:
    """Return a chart of the mean confidence by label count, or None with fewer than two steps.

    It has the accuracy only if `has_sample`. Otherwise a step's accuracy comes from an older
    release, and is no measurement.
    """
    if len(steps := get_comparable_steps(steps)) < 2:
        return None
    counts = [step.n_labels for step in steps]
    series = {"How sure the model is": np.array([step.mean_confidence for step in steps])}
    if has_sample:
        series["Measured accuracy"] = np.array([step.accuracy for step in steps], float)
    y_ticks = _build_percent_ticks(float(np.nanmin(list(series.values()))))
    chart = Chart("Your labels", "", _build_count_ticks(max(counts)), y_ticks)
    chart.lines = {name: chart.format_points(counts, values) for name, values in series.items()}
    return chart
