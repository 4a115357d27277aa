"""Create the tables of docs/tuning.md."""

from pathlib import Path

from experiments.baselines import VOTING
from experiments.publish.results import (
    DEFAULT,
    FOREST,
    MethodResults,
    create_comparison_table,
    format_pooled_reduction,
    format_table,
    read_results,
)

_CONDITION_NAMES = frozendict(
    {
        "default": "100",
        "20-labels": "20",
        "300-labels": "300",
        "1000-labels": "1,000",
        "balanced": "50 of each class",
        "multiclass": "100, of 3 to 10 classes",
    }
)
_LEAKED_DATASET = "hill-valley"  # The teacher's prior was revised after seeing results on it.
_MIN_CALIBRATION_ROWS = 1000


def _create_condition_table(results_directory: Path) -> str:
    """Return the default model's results against the baselines, for each label condition."""
    stages = {
        name: MethodResults(read_results(results_directory, f"tuning-{stage}"))
        for stage, name in _CONDITION_NAMES.items()
    }
    default_records, rows = stages["100"].records, []
    stages[f"100, without `{_LEAKED_DATASET}`"] = MethodResults(
        default_records[default_records["dataset"] != _LEAKED_DATASET]
    )
    for name, runs in stages.items():
        large_runs = MethodResults(runs.records[runs.records["n_test"] >= _MIN_CALIBRATION_ROWS])
        pairs = [
            " / ".join(f"{source.compute_mean(method, metric):.3f}" for method in (DEFAULT, FOREST))
            for source, metric in (
                (runs, "accuracy"),
                (runs, "log_loss"),
                (large_runs, "calibration_error"),
            )
        ]
        reductions = [
            format_pooled_reduction(runs.compare_methods(DEFAULT, baseline))
            for baseline in (FOREST, VOTING)
        ]
        rows.append([name, runs.records["seed"].nunique(), *reductions, *pairs])
    header = ["Labels", "Seeds", "Over the forest", "Over the voting ensemble"]
    return format_table([*header, "Accuracy", "Log loss", "Calibration error"], rows)


def _create_base_estimator_table(runs: MethodResults) -> str:
    """Return the error reduction from leaving out each base estimator of the ensemble."""
    methods = [
        method
        for method in runs.records["method"].unique()
        if method.startswith("without ") and "_" in method
    ]
    rows = [
        [f"`{method.split()[1]}`", format_pooled_reduction(runs.compare_methods(method, DEFAULT))]
        for method in methods
    ]
    return format_table(["Base estimator left out", "Pooled reduction"], rows)


def create_tuning_tables(results_directory: Path) -> dict[str, str]:
    """Return the tuning suite's tables, by the name of their marker in the docs."""
    runs = MethodResults(read_results(results_directory, "tuning-default"))
    ablation_pairs = [(DEFAULT, "teacher"), ("with the learners of neural", DEFAULT)]
    return {
        "tuning-parts": create_comparison_table(runs, ablation_pairs),
        "conditions": _create_condition_table(results_directory),
        "members": _create_base_estimator_table(runs),
    }
