"""Create the tables of docs/accuracy-results.md, and the table on active learning."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from comet_torch.metrics.intervals import SAMPLE_BASIS
from experiments.estimation import FALSE_WARNING_RECALL, MIN_ACCURACIES
from experiments.learning_curves import ACTIVE_LEARNING, FOREST, RANDOM
from experiments.publish.results import (
    MethodResults,
    format_percent,
    format_pooled_reduction,
    format_table,
    format_wins,
    read_results,
)

_MIN_CALIBRATION_ROWS = 1000
_ESTIMATE_COLUMNS = ["stated", "low", "high"]
_COVERAGE_HEADER = ["Runs", "Report an estimate", "Coverage", "Width in points"]
#: The stages whose estimates can be based on a sample, as `experiments.trust` names them.
_SAMPLE_STAGES = ("trust-classes", "trust-sampled", "trust-settled", "trust-begun", "trust-missing")
_EDIT_STAGE = "trust-edited"
_WARNING_STAGES = frozendict(
    {
        "100 sampled, 3 to 30 classes": "trust-classes",
        "two classes, then 20 sampled": "trust-sampled",
        "text, 20 to 105 sampled": "text-warnings",
    }
)
_RARE_PREVALENCE = 0.05
_PREVALENCE_METHOD_NAMES = frozendict(
    model="100 sampled",
    reviewed="40 sampled, 60 by active learning",
    noise="100 sampled, with a model of pure noise",
)
_THRESHOLD_SCENARIOS = (
    "100 sampled, 3 to 30 classes",
    "at random, then 20 sampled",
    "top of a sorted table, then 40 sampled",
    "no edit",
)


def _format_mean(values: pd.Series) -> str:
    return f"{values.mean():.1%}" if len(values) else ""


def _compute_miss_mask(runs: pd.DataFrame) -> pd.Series:
    return (runs["true"] < runs["low"]) | (runs["true"] > runs["high"])


def _format_coverage_cells(runs: pd.DataFrame) -> list[object]:
    """Return the cells under `_COVERAGE_HEADER`."""
    reporting_runs = runs[runs["stated"].notna()]
    width = (
        f"{100 * (reporting_runs['high'] - reporting_runs['low']).mean():.1f}"
        if len(reporting_runs)
        else ""
    )
    return [
        len(runs),
        _format_mean(runs["stated"].notna()),
        _format_mean(~_compute_miss_mask(reporting_runs)),
        width,
    ]


def _create_coverage_table(records: pd.DataFrame) -> str:
    rows = [
        [name, *_format_coverage_cells(runs), _format_mean(_compute_miss_mask(runs))]
        for name, runs in records.groupby("picking", sort=False)
    ]
    return format_table(["Labelled rows", *_COVERAGE_HEADER, "Miss rate of all runs"], rows)


def read_sample_runs(
    results_directory: Path, stages: Sequence[str] = (*_SAMPLE_STAGES, _EDIT_STAGE)
) -> pd.DataFrame:
    """Return the runs of `stages`, with estimates that are not based on a sample set to NaN.

    `is_false` marks a run whose interval misses, or whose kept rows miss a minimum accuracy.
    """
    records = read_results(results_directory, *stages).reset_index(drop=True)
    records.loc[records["basis"] != SAMPLE_BASIS, _ESTIMATE_COLUMNS] = np.nan
    shortfall_masks = [
        records[f"right_{min_accuracy}"] < min_accuracy
        for min_accuracy in MIN_ACCURACIES
        if f"right_{min_accuracy}" in records
    ]
    return records.assign(is_false=_compute_miss_mask(records) | np.any(shortfall_masks, axis=0))


def _create_sample_table(title: str, groups: Iterable[tuple[object, pd.DataFrame]]) -> str:
    rows = [
        [name, *_format_coverage_cells(runs), _format_mean(runs["is_false"])]
        for name, runs in groups
    ]
    return format_table([title, *_COVERAGE_HEADER, "Failure rate"], rows)


def _describe_miss_directions(runs: pd.DataFrame) -> str:
    above_rate, below_rate = (
        (runs["true"] > runs["high"]).mean(),
        (runs["true"] < runs["low"]).mean(),
    )
    return (
        f"With random labels its misses are mostly underestimates: the true accuracy lies above "
        f"its interval in {above_rate:.1%} of the runs, and below it in {below_rate:.1%}."
    )


def _create_threshold_table(records: pd.DataFrame) -> str:
    rows = []
    for name, runs in records.groupby("picking", sort=False):
        for min_accuracy in MIN_ACCURACIES:
            kept_fractions, kept_accuracies = (
                runs[f"kept_{min_accuracy}"],
                runs[f"right_{min_accuracy}"].dropna(),
            )
            if kept_fractions.notna().all():
                cells = map(
                    _format_mean,
                    (kept_fractions > 0, kept_accuracies >= min_accuracy, kept_fractions),
                )
                rows.append([name, min_accuracy, len(runs), *cells])
    header = ["Labels", "`--min-accuracy`", "Runs", "Keep any rows", "Of those, reach it"]
    return format_table([*header, "Mean fraction of rows kept"], rows)


def _create_per_class_table(groups: Iterable[tuple[object, pd.DataFrame]]) -> str:
    rows = []
    for name, runs in groups:
        n_rates, n_covered = runs[["n_rates", "n_rates_held"]].sum()
        rows.append([name, len(runs), f"{n_rates:,.0f}", f"{n_covered / n_rates:.1%}"])
    return format_table(["Labels", "Runs", "Precisions and recalls reported", "Coverage"], rows)


def count_recall_warnings(results_directory: Path) -> pd.DataFrame:
    """Return the counts of runs, warnings and mostly missed classes, by stage and in total."""
    runs = pd.concat(
        {name: read_results(results_directory, stage) for name, stage in _WARNING_STAGES.items()}
    )
    counts = runs.filter(regex="^n_.*(warnings|missed)").dropna().assign(n_runs=1).astype(int)
    totals = counts.groupby(level=0, sort=False).sum()
    totals.loc["all"] = totals.sum()
    return totals


def _format_recall_warnings(totals: pd.DataFrame) -> str:
    header = [
        "Labels",
        "Runs",
        "Warnings",
        f"Of those, recall above {FALSE_WARNING_RECALL}",
        "Classes with recall below 0.5",
        "Of those, warned",
        "Of those, called not measured",
    ]
    columns = [
        "n_runs",
        "n_warnings",
        "n_false_warnings",
        "n_missed",
        "n_missed_warned",
        "n_missed_unmeasured",
    ]
    return format_table(header, totals[columns].reset_index().to_numpy().tolist())


def _create_prevalence_table(results_directory: Path) -> str:
    """Return the coverage of prevalence intervals, and their width relative to Wilson's."""
    rows = []
    for suite, stage in {"Text": "text-shares", "Tuning suite": "tuning-shares"}.items():
        records = read_results(results_directory, stage)
        for method, description in _PREVALENCE_METHOD_NAMES.items():
            if (runs := records[records["method"] == method]).empty:
                continue
            rare_mask = runs["true"] < _RARE_PREVALENCE
            common, rare = runs[~rare_mask], runs[rare_mask]
            coverages = (f"{part['holds'].mean():.1%} of {len(part):,}" for part in (common, rare))
            widths = (part["width"].sum() / part["sample_width"].sum() for part in (runs, rare))
            n_runs = runs.groupby(["dataset", "seed"]).ngroups
            rows.append([suite, description, n_runs, *coverages, *map("{:.2f}".format, widths)])
    header = ["Tables", "Labels", "Runs", "Coverage, common classes", "Coverage, rare classes"]
    return format_table([*header, "Width, all classes", "Width, rare classes"], rows)


def _create_quota_table(results_directory: Path) -> str:
    rows = [
        [
            ["Before", "After"][pass_index],
            len(runs),
            (runs["n_lost"] > 0).sum(),
            _format_mean(runs["true"]),
        ]
        for pass_index, runs in read_results(results_directory, "trust-quota").groupby("pass")
    ]
    return format_table(["A review pass", "Runs", "Lose a class", "True accuracy"], rows)


def _create_progress_table(results_directory: Path) -> str:
    records, rows = read_results(results_directory, "trust-progress"), []
    measures = {
        "true": "True accuracy",
        "mean_confidence": "Mean confidence, which a pass shows",
        "held_out_accuracy": "Held-out accuracy of the first labels",
    }
    runs = records.groupby(["dataset", "seed"])[list(measures)]
    deviations, gains = records[list(measures)] - runs.transform("mean"), runs.last() - runs.first()
    with np.errstate(invalid="ignore"):  # A solved table's measures are constant.
        median_correlations = runs.corr()["true"].unstack().median()
    for column, name in measures.items():
        pooled_r = deviations[column].corr(deviations["true"])
        correlations = ["", ""]
        if column != "true":
            correlations = [f"{pooled_r:.2f}", f"{median_correlations[column]:.2f}"]
        rows.append([name, f"{100 * gains[column].mean():+.1f}", *correlations])
    header = [
        "Measure",
        "Mean gain in points",
        "Pooled correlation with true accuracy",
        "Median within a run",
    ]
    return format_table(header, rows)


def _create_calibration_table(results_directory: Path) -> str:
    rows = []
    for name, runs in read_results(results_directory, "trust-paper").groupby("method", sort=False):
        error = runs["calibration_error"][runs["n_test"] >= _MIN_CALIBRATION_ROWS].mean()
        confident_count = runs["n_sure"].sum()
        fractions = (
            confident_count / runs["n_test"].sum(),
            runs["n_sure_and_right"].sum() / confident_count,
        )
        rows.append([name, f"{error:.3f}", *(f"{share:.1%}" for share in fractions)])
    return format_table(
        ["Probabilities", "Calibration error", "Rows at 0.9 or more", "Their accuracy"], rows
    )


def read_learning_curves(results_directory: Path) -> pd.DataFrame:
    """Return the mean error by label count and method, on the seeds with a full curve."""
    records = read_results(results_directory, "tuning-review")
    full_curve_seeds = records.query("method == @ACTIVE_LEARNING and n_labels > 100")[
        "seed"
    ].unique()
    return records[records["seed"].isin(full_curve_seeds)].pivot_table(
        "error", "n_labels", "method"
    )


def _create_active_learning_table(results_directory: Path) -> str:
    records = read_results(results_directory, "tuning-review")
    names = records["method"] + ", " + records["n_labels"].astype(str)
    runs, active_method = (
        MethodResults(records.assign(method=names, accuracy=1 - records["error"])),
        f"{ACTIVE_LEARNING}, 100",
    )
    rows = [
        ["100 by active learning", f"{runs.compute_mean(active_method, 'error'):.2%}", "", "", ""]
    ]
    baselines = {f"{RANDOM}, 100": "100 at random"}
    baselines |= {
        f"{FOREST}, {count}": f"{count} at random, random forest" for count in (100, 400, 600, 800)
    }
    for baseline, name in baselines.items():
        reduction = runs.compare_methods(active_method, baseline, "accuracy")
        cells = [
            format_pooled_reduction(reduction),
            format_percent(reduction.mean_reduction),
            format_wins(reduction),
        ]
        rows.append([name, f"{runs.compute_mean(baseline, 'error'):.2%}", *cells])
    header = [
        "Labels",
        "Error rate",
        "Pooled reduction by active learning",
        "Mean reduction",
        "Wins",
    ]
    return format_table(header, rows)


def create_estimation_tables(results_directory: Path) -> dict[str, str]:
    """Return the tables on estimation, by the name of their marker in the docs."""

    def group_by_scenario(*stages: str) -> Iterable[tuple[object, pd.DataFrame]]:
        return read_sample_runs(results_directory, stages).groupby("picking", sort=False)

    all_runs = read_sample_runs(results_directory)
    reporting_runs = all_runs[all_runs["stated"].notna()]
    unsampled_runs = read_results(
        results_directory, "trust-random", "trust-biased", "trust-reasons", "trust-begun"
    )
    missing = read_results(results_directory, "trust-missing").query(
        "picking == 'without one class'"
    )
    reviewed = read_results(results_directory, "trust-progress").query("`pass` == 5")
    reviewed = reviewed.assign(picking="at random, then 100 reviewed")
    return {
        "stated-pooled": _create_sample_table(
            "All scenarios", [("every run", all_runs), ("runs with an estimate", reporting_runs)]
        ),
        "stated-sample": _create_sample_table("Labelled rows", group_by_scenario(*_SAMPLE_STAGES)),
        "stated-edited": _create_sample_table("Edit", group_by_scenario(_EDIT_STAGE)),
        "stated-own": _create_coverage_table(pd.concat([unsampled_runs, missing, reviewed])),
        "stated-forest": _create_coverage_table(read_results(results_directory, "trust-forest")),
        "forest-sides": _describe_miss_directions(
            read_results(results_directory, "trust-forest").query("picking == 'at random'")
        ),
        "promises": _create_threshold_table(
            all_runs[all_runs["picking"].isin(_THRESHOLD_SCENARIOS)]
        ),
        "class-rates": _create_per_class_table(
            [
                *group_by_scenario("trust-classes"),
                (
                    "two classes, then 20 sampled",
                    read_sample_runs(results_directory, ["trust-sampled"]),
                ),
            ]
        ),
        "recall-warnings": _format_recall_warnings(count_recall_warnings(results_directory)),
        "shares": _create_prevalence_table(results_directory),
        "quota": _create_quota_table(results_directory),
        "progress": _create_progress_table(results_directory),
        "paper-confidence": _create_calibration_table(results_directory),
        "chosen-labels": _create_active_learning_table(results_directory),
    }
