"""The result of a comparison: its paired differences as a table, as text and as an SVG chart."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from comet_torch.metrics.paired_tests import COMPARISON_LEVEL, compute_paired_difference
from comet_torch.models.provenance import TEXT_PRESET
from comet_torch.training.comparison.competitors import ROUND_0
from comet_torch.utils.templates import create_template_environment

_PLOT_WIDTH, _CHARACTER_WIDTH, _MARGIN = 520, 7.5, 24  # In pixels.
_MAX_TICKS = 7


@dataclass(frozen=True, repr=False)
class ComparisonResult:
    """What `compare` returns. It prints as ``comet-torch compare`` does.

    Attributes
    ----------
    runs : one row per `dataset`, `seed` and `ranker`, with the `family` and the test metrics
    rankers : the names of the requested rankers, followed by those of the baselines
    n_requested : the number of requested rankers
    skipped : for each table that was not used, the reason
    """

    preset: str
    runs: pd.DataFrame
    rankers: list[str]
    n_requested: int
    skipped: dict[str, str]

    @property
    def metric(self) -> str:
        """The column of `runs` by which rankers are compared."""
        return self.metric_name.lower()

    @property
    def metric_name(self) -> str:
        """The display name of `metric`."""
        return "accuracy" if self.preset == TEXT_PRESET else "AUC"

    @cached_property
    def by_table(self) -> pd.DataFrame:
        """The metric's mean over the seeds, with a row per table and a column per ranker."""
        return self.runs.pivot_table(self.metric, "dataset", "ranker")[self.rankers]

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each requested ranker against each later ranker, and each baseline against round 0.

        `difference` is the mean over the tables, and `low` to `high` is its 95% interval.
        `error_removed` is that difference as a fraction of the second ranker's error.
        """
        scores, requested = self.by_table, set(self.rankers[: self.n_requested]) - {ROUND_0}
        families = self.runs.groupby("dataset")["family"].first()
        pairs = [pair for pair in combinations(self.rankers, 2) if pair[0] in requested]
        pairs += [(name, ROUND_0) for name in self.rankers if name != ROUND_0]
        rows = []
        for name, baseline in dict.fromkeys(pairs):
            gain = compute_paired_difference(scores[name], scores[baseline], groups=families)
            error_removed = gain.mean / max(1 - scores[baseline].mean(), 1e-9)
            n_wins = int((scores[name] > scores[baseline]).sum())
            rows.append([name, baseline, *gain, error_removed, n_wins, gain.verdict])
        statistics = ["difference", "low", "high", "error_removed", "wins", "verdict"]
        return pd.DataFrame(rows, columns=["ranker", "against", *statistics])

    def __repr__(self) -> str:
        n_tables, n_families = len(self.by_table), self.runs["family"].nunique()
        is_text = self.preset == TEXT_PRESET
        model = "rounds on text" if is_text else f"{self.preset} preset's two learners"
        heading = (
            f"Tables: {n_tables}. Families: {n_families}. Seeds: {self.runs['seed'].nunique()}. "
            f"The figures are those of the {model}."
        )
        means = self.runs.groupby("ranker")[["auc", "accuracy"]].mean().loc[self.rankers]
        ranker_rows = [["Ranker", "AUC", "Accuracy"]]
        for name, auc, accuracy in means.itertuples():
            ranker_rows.append([name, f"{auc:.4f}", f"{accuracy:.1%}"])
        header = ["Ranker", "Against", self.metric_name, f"{COMPARISON_LEVEL:.0%} interval"]
        pair_rows = [[*header, "Error removed", "Wins", "Verdict"]]
        for pair in self.differences.itertuples():
            interval = f"{pair.low:+.4f} to {pair.high:+.4f}" if n_families > 1 else ""
            gain = f"{pair.difference:+.4f}", interval, f"{pair.error_removed:+.1%}"
            wins = f"{pair.wins} of {n_tables}"
            pair_rows.append([pair.ranker, pair.against, *gain, wins, pair.verdict])
        notes = [f"Skipped {name}: {reason}" for name, reason in self.skipped.items()]
        if n_families == 1:
            notes.append("An interval needs tables of two or more families.")
        tables = map(_format_table, (ranker_rows, pair_rows))
        return "\n\n".join([heading, *tables, "\n".join(notes)]).rstrip()


def _format_table(rows: list[list[str]]) -> str:
    """Return `rows` as text with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def render_chart(result: ComparisonResult) -> str:
    """Return an SVG chart with each pair's per-table differences, their mean and its interval."""
    scores, pairs = result.by_table, result.differences
    table_differences = [scores[pair.ranker] - scores[pair.against] for pair in pairs.itertuples()]
    labels = pairs["ranker"] + " minus " + pairs["against"]
    ticks = _choose_ticks(np.concatenate([[0], *table_differences, pairs["low"], pairs["high"]]))
    left = _MARGIN + _CHARACTER_WIDTH * max(map(len, labels))

    def to_pixels(value: float) -> float:
        return round(float(np.interp(value, ticks[[0, -1]], [left, left + _PLOT_WIDTH])), 1)

    environment = create_template_environment("comet_torch.training.comparison")
    return environment.get_template("differences.svg").render(
        rows=list(zip(labels, pairs.itertuples(), table_differences, strict=True)),
        ticks=ticks.tolist(),
        has_intervals=pairs["low"].notna().any(),
        to_pixels=to_pixels,
        left=left,
        width=left + _PLOT_WIDTH + 2 * _MARGIN,
        metric=result.metric_name,
    )


def _choose_ticks(values: np.ndarray) -> np.ndarray:
    """Return evenly spaced round numbers that enclose `values`."""
    low, high = np.nanmin(values), np.nanmax(values)
    steps = (factor * 10.0**exponent for exponent in range(-4, 3) for factor in (1, 2, 5))
    step = next(step for step in steps if high - low < step * (_MAX_TICKS - 1))
    return step * np.arange(np.floor(low / step), np.floor(high / step) + 2)
