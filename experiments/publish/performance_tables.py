"""Create the tables of docs/performance.md."""

from pathlib import Path

import pandas as pd

from experiments.publish.results import (
    FOREST,
    MethodResults,
    format_pooled_reduction,
    format_table,
    read_results,
)

_BENCHMARKS_BY_TABLE = frozendict(
    {
        "python-times": ["synthetic_fits", "methods"],
        "growth-times": ["growth"],
        "round-times": ["one_round", "scoring"],
        "command-times": ["labelling", "options", "wide_nominal", "others"],
        "page-times": ["review_page"],
    }
)


def format_cost(seconds: float, megabytes: float | None = None) -> str:
    """Return the duration with its unit, followed by the memory if it was measured."""
    duration = f"{1000 * seconds:.2g} ms" if seconds < 0.1 else f"{seconds:.3g} s"
    return duration if pd.isna(megabytes) else f"{duration}, {megabytes:,.0f} MB"


def _format_speedup(ratio: float) -> str:
    """Describe `ratio`, the baseline's time divided by the measured time."""
    factor = round(max(ratio, 1 / ratio), 1)
    factor_text = f"{factor:,.0f}" if factor >= 100 else factor
    return (
        "the same" if factor == 1 else f"{factor_text} times {'faster' if ratio > 1 else 'as long'}"
    )


def format_timing_rows(records: pd.DataFrame) -> list[list[str]]:
    """Return each record's task, cost, baseline, baseline cost and speedup as table cells."""
    rows = []
    for record in records.itertuples():
        rows.append([record.work, format_cost(record.seconds, record.megabytes), "", "", ""])
        if pd.notna(record.beside):
            baseline_cost = format_cost(record.beside_seconds, record.beside_megabytes)
            rows[-1][2:] = (
                record.beside,
                baseline_cost,
                _format_speedup(record.beside_seconds / record.seconds),
            )
    return rows


def create_timing_table(records: pd.DataFrame) -> str:
    """Return a table of timing `records`, with baseline columns if any record has a baseline."""
    header = ["Task", "Cost", "Baseline", "Baseline cost", "Ratio"]
    width = len(header) if records["beside"].notna().any() else 2
    return format_table(header[:width], [row[:width] for row in format_timing_rows(records)])


def _create_distillation_table(results_directory: Path) -> str:
    runs, rows = MethodResults(read_results(results_directory, "student")), []
    for metric, name in (("accuracy", "Error rate"), ("auc", "1 - AUC")):
        errors = 1 - runs.pivot_by_dataset(metric)
        cells = [f"{errors[method].mean():.4f}" for method in (FOREST, "blend", "student")]
        rows.append(
            [
                name,
                *cells,
                format_pooled_reduction(runs.compare_methods("student", "blend", metric)),
            ]
        )
    header = [f"Mean of {len(errors)} tables", "Random forest", "Blend", "Student"]
    return format_table([*header, "The student's pooled reduction"], rows)


def create_performance_tables(results_directory: Path) -> dict[str, str]:
    """Return the benchmark tables, by the name of their marker in the docs."""
    records = read_results(results_directory, "benchmark")
    real_fits = records[records["benchmark"] == "real_fits"]
    median = _format_speedup((real_fits["beside_seconds"] / real_fits["seconds"]).median())
    fit_rows = [
        [task, model_cost, baseline_cost, ratio]
        for task, model_cost, _, baseline_cost, ratio in format_timing_rows(real_fits)
    ]
    return {
        "machine": f"Machine: {'; '.join(records['machine'].unique())}.",
        "real-fits": format_table(
            ["Table", "`CoMetClassifier()`", real_fits["beside"].iloc[0], "Ratio"],
            [*fit_rows, ["**Median**", "", "", f"**{median}**"]],
        ),
        "student": _create_distillation_table(results_directory),
    } | {
        name: create_timing_table(records[records["benchmark"].isin(benchmarks)])
        for name, benchmarks in _BENCHMARKS_BY_TABLE.items()
    }
