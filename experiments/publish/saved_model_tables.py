"""Create the tables on saved models: their agreement, their thresholds and their speed."""

from pathlib import Path

import pandas as pd

from comet_torch.utils.embedding_names import ENGLISH_MODEL
from experiments.publish.performance_tables import create_timing_table
from experiments.publish.results import format_table, read_results

_THRESHOLD_STAGES = frozendict({"Tuning suite": "trust-threshold", "Text": "text-threshold"})


def create_saved_model_tables(results_directory: Path) -> dict[str, str]:
    """Return the tables on saved models, by the name of their marker in the docs."""
    tabular_timings = read_results(results_directory, "benchmark").query(
        "benchmark == 'saved_models'"
    )
    timings = pd.concat([read_results(results_directory, "text-saved-speed"), tabular_timings])
    return {
        "saved-copies": _create_agreement_table(results_directory),
        "saved-thresholds": _create_threshold_table(results_directory),
        "saved-times": create_timing_table(timings),
    }


def _create_agreement_table(results_directory: Path) -> str:
    """Return the agreement and accuracy of saved and fitted models, and the cost of saving."""
    text_records, rows = read_results(results_directory, "text-saved"), []
    english_mask = text_records["embeddings"] == ENGLISH_MODEL
    for suite, records in {
        "Tuning suite": read_results(results_directory, "tuning-saved"),
        "Text, English model": text_records[english_mask],
        "Text, multilingual model": text_records[~english_mask],
    }.items():
        means = records.groupby("dataset")[["agreement", "saved", "fitted", "seconds"]].mean()
        agreement = f"{means['agreement'].median():.1%} ({means['agreement'].min():.1%})"
        accuracies = (f"{means[name].mean():.1%}" for name in ("fitted", "saved"))
        costs = f"{records['megabytes'].max():.1f} MB", f"{means['seconds'].median():.0f} s"
        rows.append([suite, len(means), agreement, *accuracies, *costs])
    header = ["Tables", "Number", "Agreement: median (worst)", "Fitted: accuracy"]
    return format_table([*header, "Saved: accuracy", "Largest file", "Median time to save"], rows)


def read_threshold_runs(results_directory: Path) -> pd.DataFrame:
    """Return one row per run and model. A run that keeps no row does not fall short."""
    runs = pd.concat(
        read_results(results_directory, stage).assign(suite=suite)
        for suite, stage in _THRESHOLD_STAGES.items()
    )
    accuracy = runs["correct_count"] / runs["kept_count"]
    return runs.assign(
        keeps_rows=runs["kept_count"] > 0, falls_short=accuracy < runs["min_accuracy"]
    )


def _create_threshold_table(results_directory: Path) -> str:
    """Return how often each model's kept rows fall short of the minimum accuracy."""
    runs, rows = read_threshold_runs(results_directory), []
    for keys, group in runs.groupby(["suite", "min_accuracy", "model"], sort=False):
        fractions = [
            group["keeps_rows"].mean(),
            (group["kept_count"] / group["test_count"]).mean(),
            group["falls_short"].mean(),
            group.loc[group["keeps_rows"], "falls_short"].mean(),
        ]
        rows.append([*keys, len(group), *(f"{fraction:.1%}" for fraction in fractions)])
    header = [
        "Tables",
        "Minimum",
        "Model",
        "Runs",
        "Keep any rows",
        "Mean fraction of rows kept",
        "Fall short",
        "Of those that keep any",
    ]
    return format_table(header, rows)
