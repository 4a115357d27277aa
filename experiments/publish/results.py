"""Read result files, compare methods, and format the comparisons as Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from comet_torch.training.datasets import load_suite

FAMILIES = pd.Series({dataset.name: dataset.family for dataset in load_suite("all")})
DEFAULT, STANDARD_COTRAINING, FOREST = "default", "paper/confidence", "random forest"

_N_RESAMPLES = 10_000
_MIN_BASELINE_ERROR = 0.01


@dataclass(frozen=True, kw_only=True)
class ErrorReduction:
    """How much lower a method's errors are than a baseline's, across datasets.

    Attributes
    ----------
    mean_reduction : the paper's metric, the mean of `compute_error_reductions`
    pooled_reduction : ``1 - mean(error) / mean(baseline)``, which solved datasets cannot dominate
    pooled_interval : its 95% bootstrap interval over families
    """

    mean_reduction: float
    pooled_reduction: float
    pooled_interval: tuple[float, float]
    n_wins: int
    n_datasets: int
    t_test_p: float
    wilcoxon_p: float


def compute_error_reductions(errors: pd.Series, baseline: pd.Series) -> pd.Series:
    """Return the relative reduction from each dataset's `baseline` error to its error."""
    return (baseline - errors) / baseline.clip(lower=_MIN_BASELINE_ERROR)


def compare_errors(errors: pd.Series, baseline: pd.Series, families: pd.Series) -> ErrorReduction:
    """Compare errors that are averaged over seeds. All three arguments are indexed by dataset."""
    baseline = baseline.loc[errors.index]
    family_sums = pd.concat([errors, baseline], axis=1).groupby(families).sum().to_numpy()
    low, high = stats.bootstrap(
        tuple(family_sums.T),
        lambda model, reference, axis: 1 - model.sum(axis) / reference.sum(axis).clip(1e-12),
        n_resamples=_N_RESAMPLES,
        paired=True,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    has_difference = bool((errors != baseline).any())
    return ErrorReduction(
        mean_reduction=compute_error_reductions(errors, baseline).mean(),
        pooled_reduction=1 - errors.mean() / baseline.mean(),
        pooled_interval=(low, high),
        n_wins=int((errors < baseline).sum()),
        n_datasets=len(errors),
        t_test_p=stats.ttest_rel(errors, baseline).pvalue if has_difference else 1.0,
        wilcoxon_p=stats.wilcoxon(errors, baseline).pvalue if has_difference else 1.0,
    )


@cache
def read_results(results_directory: Path, *stages: str) -> pd.DataFrame:
    """Return the concatenated result files of `stages`. The result is cached; do not modify it."""
    return pd.concat([pd.read_csv(results_directory / f"{stage}.csv.gz") for stage in stages])


@dataclass(frozen=True)
class MethodResults:
    """Result records, one per dataset, seed and method."""

    records: pd.DataFrame

    def pivot_by_dataset(self, metric: str = "auc") -> pd.DataFrame:
        """Return `metric` averaged over seeds, with a row per dataset and a column per method."""
        return self.records.pivot_table(metric, "dataset", "method")

    def compute_mean(self, method: str, metric: str = "auc") -> float:
        """Return the mean of `metric` for `method`, weighting all datasets equally."""
        return self.pivot_by_dataset(metric)[method].mean()

    def compare_methods(self, method: str, baseline: str, metric: str = "auc") -> ErrorReduction:
        """Return how much `method` reduces the error ``1 - metric`` of `baseline`."""
        errors = 1 - self.pivot_by_dataset(metric)
        return compare_errors(errors[method], errors[baseline], FAMILIES)


def format_percent(fraction: float, digits: int = 1) -> str:
    """Return `fraction` as a signed percentage."""
    return f"{100 * fraction:+.{digits}f}%"


def format_pooled_reduction(comparison: ErrorReduction) -> str:
    """Return the pooled error reduction, followed by its interval in parentheses."""
    low, high = comparison.pooled_interval
    return f"{format_percent(comparison.pooled_reduction)} ({100 * low:+.1f} to {100 * high:+.1f})"


def format_wins(comparison: ErrorReduction) -> str:
    """Return on how many of the datasets the method has the lower error."""
    return f"{comparison.n_wins} of {comparison.n_datasets}"


def format_p_value(p: float) -> str:
    """Return `p` with three decimals, or as an upper bound."""
    return "< 0.001" if p < 0.001 else f"{p:.3f}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table of `header` and `rows`."""
    all_rows = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in all_rows)


def format_method_name(method: str) -> str:
    """Return the name that the docs use for the stored name `method`."""
    if method == STANDARD_COTRAINING:
        return "standard co-training"
    preset, _, ranker = method.partition("/")
    if not ranker:
        return f"`{method}`" if method[0].isupper() else method.replace("committee", "ensemble")
    return f"`{preset}` learners, {ranker}" if preset == DEFAULT else f"`{preset}`, {ranker}"


def create_comparison_table(runs: MethodResults, pairs: Iterable[tuple[str, str]]) -> str:
    """Return a table with one row for each (method, baseline) in `pairs`."""
    header = [
        "Method",
        "Baseline",
        "Pooled reduction",
        "Mean reduction",
        "Wins",
        "t-test p",
        "Wilcoxon p",
    ]
    rows = []
    for method, baseline in pairs:
        reduction = runs.compare_methods(method, baseline)
        cells = [
            format_pooled_reduction(reduction),
            format_percent(reduction.mean_reduction),
            format_wins(reduction),
            format_p_value(reduction.t_test_p),
            format_p_value(reduction.wilcoxon_p),
        ]
        rows.append([format_method_name(method), format_method_name(baseline), *cells])
    return format_table(header, rows)
