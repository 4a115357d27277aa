"""Create the tables of docs/text-results.md."""

from pathlib import Path

import pandas as pd

from comet_torch.metrics.paired_tests import compute_paired_difference
from experiments.publish.performance_tables import format_cost, format_timing_rows
from experiments.publish.results import format_table, read_results
from experiments.text.accuracy import LABEL_COUNTS, LARGE_LABEL_COUNT
from experiments.text.trials import DEFAULT_LABEL_COUNT

_DEFAULT, _BASELINE = "default", "script, with names"
_METHOD_NAMES = frozendict(
    {
        _DEFAULT: "**comet_torch, with a codebook of names**",
        "no codebook": "comet_torch, without a codebook",
        _BASELINE: "Embeddings and logistic regression, with names",
        "script, same model, with names": "The same, with comet_torch's embedding model",
        "script": "Embeddings and logistic regression",
        "TF-IDF, with names": "TF-IDF and logistic regression, with names",
        "TF-IDF": "TF-IDF and logistic regression",
    }
)
_ABLATION_NAMES = frozendict(
    {
        "fixed weights": "Fixed weights in place of the network",
        "no rounds": "No rounds",
        "forest": "The forest in place of the network",
        "no codebook": "No codebook",
        "coded names": "Coded names",
        "wrong names": "Wrong names",
        "no model": "No pretrained model",
    }
)


def _pivot_by_dataset(records: pd.DataFrame, metric: str = "accuracy") -> pd.DataFrame:
    """Return `metric` in percent, with a row per dataset and a column per (method, n_labels)."""
    return 100 * records.pivot_table(metric, "dataset", ["method", "n_labels"])


def _format_difference(differences: pd.Series) -> str:
    """Return the mean of `differences`, followed by its 95% interval."""
    mean, low, high = compute_paired_difference(differences, 0)
    return f"{mean:+.1f} ({low:+.1f} to {high:+.1f})"


def _create_label_count_table(
    records: pd.DataFrame, methods: list[str], counts: tuple, with_f1: bool
) -> str:
    accuracy, f1 = (_pivot_by_dataset(records, metric).mean() for metric in ("accuracy", "f1"))

    def format_cell(key: tuple[str, int]) -> str:
        if key not in accuracy:
            return ""
        return f"{accuracy[key]:.1f}, {f1[key]:.1f}" if with_f1 else f"{accuracy[key]:.1f}%"

    rows = [
        [_METHOD_NAMES[method], *(format_cell((method, count)) for count in counts)]
        for method in methods
    ]
    return format_table(["Method", *(f"{count or 'No'} labels" for count in counts)], rows)


def _create_ablation_table(records: pd.DataFrame) -> str:
    accuracy = _pivot_by_dataset(records).xs(DEFAULT_LABEL_COUNT, axis=1, level="n_labels")
    rows = [["None", f"{accuracy[_DEFAULT].mean():.1f}", "", ""]]
    for method, name in _ABLATION_NAMES.items():
        differences = accuracy[method] - accuracy[_DEFAULT]
        worse_count = f"{(differences < 0).sum()} of {len(differences)}"
        rows.append(
            [name, f"{accuracy[method].mean():.1f}", _format_difference(differences), worse_count]
        )
    return format_table(["Ablation", "Accuracy", "Difference", "Tables that get worse"], rows)


def _create_dataset_table(records: pd.DataFrame) -> str:
    columns = {"No labels": (_DEFAULT, 0), "20 labels": (_DEFAULT, 20)} | {
        name: (method, DEFAULT_LABEL_COUNT)
        for name, method in {
            "100 labels": _DEFAULT,
            "Fixed weights": "fixed weights",
            "No rounds": "no rounds",
            "Forest": "forest",
            "No model": "no model",
            "Baseline with names": _BASELINE,
        }.items()
    }
    accuracy, class_counts = (
        _pivot_by_dataset(records),
        records.groupby("dataset")["n_classes"].first(),
    )
    rows = [
        [f"`{name}`", class_counts[name], *(f"{group[key]:.1f}" for key in columns.values())]
        for name, group in accuracy.iterrows()
    ]
    return format_table(["Table", "Classes", *columns], rows)


def _create_active_learning_table(records: pd.DataFrame) -> str:
    accuracy, active_key = _pivot_by_dataset(records), ("asked, set aside", DEFAULT_LABEL_COUNT)
    baselines = {
        "comet_torch, 100 random labels": ("random, set aside", DEFAULT_LABEL_COUNT),
        "The embedding baseline with names, 400 random labels": (
            f"{_BASELINE}, set aside",
            LARGE_LABEL_COUNT,
        ),
        "The same, with comet_torch's embedding model": (
            "script, same model, with names, set aside",
            LARGE_LABEL_COUNT,
        ),
    }
    rows = [
        ["comet_torch, 100 labels by active learning", f"{accuracy[active_key].mean():.1f}", ""]
    ]
    rows += [
        [
            name,
            f"{accuracy[key].mean():.1f}",
            _format_difference(accuracy[key] - accuracy[active_key]),
        ]
        for name, key in baselines.items()
    ]
    return format_table(["Method", "Accuracy", "Difference"], rows)


def _create_coverage_table(records: pd.DataFrame) -> str:
    runs = records[(records["method"] == _DEFAULT) & (records["n_labels"] == DEFAULT_LABEL_COUNT)]
    reporting_runs = runs.dropna(subset="stated")
    covered_count = (
        reporting_runs["accuracy"].between(reporting_runs["low"], reporting_runs["high"]).sum()
    )
    means = (f"{reporting_runs[name].mean():.1%}" for name in ("confidence", "accuracy"))
    header = ["Runs", "Report a score", "90% interval covers the accuracy"]
    row = [len(runs), len(reporting_runs), covered_count, *means]
    return format_table([*header, "Mean confidence", "Mean true accuracy"], [row])


def _create_paired_table(
    records: pd.DataFrame, baseline: str, variant: str, header: list[str]
) -> str:
    """Return a one-row table that compares the accuracy of the method `variant` with `baseline`."""
    accuracy = 100 * records.pivot_table("accuracy", "dataset", "method")
    differences = accuracy[variant] - accuracy[baseline]
    means = (f"{accuracy[method].mean():.1f}" for method in (baseline, variant))
    row = [
        len(differences),
        *means,
        _format_difference(differences),
        (differences < -1).sum(),
        f"{differences.min():+.1f}",
    ]
    difference_header = ["Difference", "Tables that lose over a point", "Worst difference"]
    return format_table(["Tables", *header, *difference_header], [row])


def _create_speed_table(records: pd.DataFrame) -> str:
    rows = format_timing_rows(records)
    for row, accuracy, baseline in zip(
        rows, records["accuracy"], records["beside_accuracy"], strict=True
    ):
        row.append(f"{accuracy:.1%} and {baseline:.1%}" if pd.notna(accuracy) else "")
    return format_table(["Table", "Cost", "Baseline", "Baseline cost", "Ratio", "Accuracies"], rows)


def _create_latency_table(records: pd.DataFrame) -> str:
    rows = [
        [
            task,
            len(seconds),
            *(format_cost(seconds.quantile(quantile)) for quantile in (0.5, 0.95, 1)),
        ]
        for task, seconds in records.groupby("work", sort=False)["seconds"]
    ]
    return format_table(["Latency", "Measurements", "Median", "95th percentile", "Longest"], rows)


def _create_outlier_table(records: pd.DataFrame) -> str:
    names = {"misfits": "Outlier clusters", "least sure": "As many least confident rows"}
    rows = [
        [
            names[method],
            len(group),
            f"{(group['best_share'] >= 0.5).mean():.0%}",
            f"{group['share'].mean():.0%}",
        ]
        for method, group in records.groupby("method", sort=False)
    ]
    header = ["Rows shown", "Runs", "Class fills half of a group", "Class's fraction of the rows"]
    return format_table(header, rows)


def create_text_tables(results_directory: Path) -> dict[str, str]:
    """Return the tables of the text results, by the name of their marker in the docs."""
    records, headline_methods = (
        read_results(results_directory, "text"),
        [_DEFAULT, _BASELINE, "TF-IDF, with names"],
    )
    return {
        "text-headline": _create_label_count_table(
            records, headline_methods, LABEL_COUNTS[:3], with_f1=False
        ),
        "text-accuracy": _create_label_count_table(
            records, list(_METHOD_NAMES), LABEL_COUNTS, with_f1=True
        ),
        "text-parts": _create_ablation_table(records),
        "text-tables": _create_dataset_table(records),
        "text-trust": _create_coverage_table(records),
        "text-asked": _create_active_learning_table(records),
        "text-student": _create_paired_table(
            read_results(results_directory, "text-student"),
            "rounds",
            "student",
            ["Rounds", "Student"],
        ),
        "text-idle": _create_paired_table(
            read_results(results_directory, "idle-text"),
            "without",
            "with",
            ["Without it", "With it"],
        ),
        "text-page": _create_latency_table(read_results(results_directory, "text-page")),
        "text-misfits": _create_outlier_table(read_results(results_directory, "text-misfits")),
        "text-speed": _create_speed_table(
            read_results(results_directory, "text-speed", "text-setfit")
        ),
    }
