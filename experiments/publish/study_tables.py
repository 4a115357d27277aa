"""Create the tables of docs/study.md."""

from pathlib import Path

from comet_torch.training.objectives import PAPER_GAIN_THRESHOLD
from experiments.baselines import SEMI_SUPERVISED_BASELINES, VOTING
from experiments.publish.results import (
    DEFAULT,
    FOREST,
    STANDARD_COTRAINING,
    MethodResults,
    compute_error_reductions,
    create_comparison_table,
    format_method_name,
    format_p_value,
    format_percent,
    format_pooled_reduction,
    format_table,
    format_wins,
    read_results,
)
from experiments.rankers import REAL_DATA_RANKERS, RETRAINED, SYNTHETIC_DATA_RANKERS

_UNTRAINED = ("rule, no teacher", "rule", "random", "oracle")
ROUND_0, RANDOM = "paper/round 0", "paper/random"
# Zaks and Katz (2020), Table 1.
_PUBLISHED_ROW = ["as published", "29", "+6.7%", "6", "-1.8%", "+5.2%", "≤ 0.01"]


def read_study_results(results_directory: Path) -> MethodResults:
    """Return the records of the main stage and of the semi-supervised baselines."""
    return MethodResults(read_results(results_directory, "study", "study-peers"))


def _format_scores(runs: MethodResults, method: str) -> list[str]:
    return [f"{runs.compute_mean(method, 'accuracy'):.1%}", f"{runs.compute_mean(method):.3f}"]


def _create_headline_table(runs: MethodResults) -> str:
    names = {
        DEFAULT: "**comet_torch**",
        VOTING: "A voting ensemble of four scikit-learn models",
        FOREST: "A random forest",
        "SelfTrainingClassifier": "scikit-learn's self-training, with a forest",
    }
    rows = ([name, *_format_scores(runs, method)] for method, name in names.items())
    return format_table(["Two classes, 100 labels", "Accuracy", "AUC"], rows)


def create_pmlbmini_table(results_directory: Path) -> str:
    """Return the table of mean AUCs on PMLBmini, with and without `parity5`."""
    records, rows = read_results(results_directory, "pmlbmini-means"), []
    for method, method_records in records.groupby("method", sort=False):
        rows.append([method])
        for record in method_records.itertuples():
            difference = f"{record.lead:+.3f} ({record.low:+.3f} to {record.high:+.3f})"
            rows[-1] += [f"{record.auc:.3f}", "" if method == DEFAULT else difference]
    header = [f"AUC, all {records['n_tables'].max()}", "Default minus method"]
    return format_table(["Method", *header, "AUC without `parity5`", header[1]], rows)


def _create_paper_table(runs: MethodResults) -> str:
    """Return the counterpart of Table 1 in the paper."""
    errors, rows = 1 - runs.pivot_by_dataset(), [_PUBLISHED_ROW]
    for method in ["paper/forest", RANDOM, "paper/neural", ROUND_0, FOREST]:
        gains = compute_error_reductions(errors[method], errors[STANDARD_COTRAINING])
        row = [format_method_name(method)]
        for group in (gains[gains > 0], gains[gains <= 0]):
            row += [str(len(group)), format_percent(group.mean()) if len(group) else ""]
        rows.append(
            [
                *row,
                format_percent(gains.mean()),
                format_p_value(runs.compare_methods(method, STANDARD_COTRAINING).t_test_p),
            ]
        )
    header = ["Method", "Improved", "Mean reduction", "Not improved", "Mean reduction", "All"]
    return format_table([*header, "t-test p"], rows)


def _create_ranker_table(runs: MethodResults, results_directory: Path) -> str:
    """Return each ranker's results in co-training, and on the stored rounds."""
    offline = (
        read_results(results_directory, "study-rankers").groupby("method").mean(numeric_only=True)
    )
    totals, rows = runs.records.groupby("method")[["n_right", "n_added"]].sum(), []
    for name in [*REAL_DATA_RANKERS, *SYNTHETIC_DATA_RANKERS[::-1], "neural", *_UNTRAINED]:
        method, offline_cells = f"paper/{name}", [""] * 4
        if method in offline.index:
            record = offline.loc[method]
            offline_cells = [f"{record[key]:+.2f}" for key in ("rank_correlation", "with_change")]
            seconds = record["training_seconds"]
            offline_cells += [
                f"{record['top1_regret']:.4f}",
                f"{seconds:.0f} s" if seconds >= 0 else "",
            ]
        pseudo_label_accuracy = totals.loc[method, "n_right"] / totals.loc[method, "n_added"]
        rows.append(
            [
                name,
                format_pooled_reduction(runs.compare_methods(method, ROUND_0)),
                f"{pseudo_label_accuracy:.1%}",
                *offline_cells,
            ]
        )
    header = ["Ranker", "Pooled reduction over round 0", "Pseudo-label accuracy"]
    header += ["Correlation with gain", "Correlation with change", "Top-1 regret (AUC)"]
    header += ["Training time"]
    return format_table(header, rows)


def _create_change_table(results_directory: Path) -> str:
    """Return the gains of the candidates that change the model least and most."""
    record = (
        read_results(results_directory, "study-rankers")
        .query("method == 'change'")
        .mean(numeric_only=True)
    )
    rows = [
        [
            f"{quartile}",
            f"{record[f'{quartile}_gain']:+.5f}",
            f"{record[f'{quartile}_positive']:.1%}",
        ]
        for quartile in ("least", "most")
    ]
    header = ["Quartile that changes the model", "Mean gain in AUC"]
    return format_table([*header, f"Gains of {PAPER_GAIN_THRESHOLD} or more"], rows)


def _create_baseline_table(runs: MethodResults) -> str:
    rows = [[f"**{DEFAULT}**", *_format_scores(runs, DEFAULT), "", "", "", ""]]
    paper_methods = ["paper/neural", ROUND_0, "paper/forest", STANDARD_COTRAINING]
    for method in [
        VOTING,
        FOREST,
        "logistic regression",
        *SEMI_SUPERVISED_BASELINES,
        *paper_methods,
    ]:
        reduction = runs.compare_methods(DEFAULT, method)
        cells = [
            format_pooled_reduction(reduction),
            format_percent(reduction.mean_reduction),
            format_wins(reduction),
            format_p_value(reduction.wilcoxon_p),
        ]
        rows.append([format_method_name(method), *_format_scores(runs, method), *cells])
    header = ["Method", "Accuracy", "AUC", "The default's pooled reduction", "Mean reduction"]
    return format_table([*header, "Wins", "Wilcoxon p"], rows)


def create_study_tables(results_directory: Path) -> dict[str, str]:
    """Return the study's tables, by the name of their marker in the docs."""
    runs = read_study_results(results_directory)

    def prefix_pairs(preset: str, *pairs: tuple[str, str]) -> list[tuple[str, str]]:
        return [(f"{preset}/{first}", f"{preset}/{second}") for first, second in pairs]

    ranker_pairs = prefix_pairs(
        "paper",
        ("ranking forest, real", "forest"),
        ("neural, real", "ranking forest, real"),
        ("neural, no teacher", "ranking forest, no teacher"),
        (RETRAINED, "ranking forest"),
        (RETRAINED, "neural, no teacher"),
        ("neural", "rule"),
    )
    return {
        "headline": _create_headline_table(runs),
        "table-one": _create_paper_table(runs),
        "study-controls": create_comparison_table(
            runs,
            [
                *prefix_pairs(
                    "paper", ("forest", "random"), ("forest", "round 0"), ("neural", "round 0")
                ),
                ("paper/neural", FOREST),
            ],
        ),
        "study-change": _create_change_table(results_directory),
        "study-rankers": _create_ranker_table(runs, results_directory),
        "study-duels": create_comparison_table(runs, ranker_pairs),
        "study-learners": create_comparison_table(
            runs,
            prefix_pairs(
                "default",
                *(("neural", baseline) for baseline in ("round 0", "random", "forest", "rule")),
            ),
        ),
        "study-sources": create_comparison_table(
            runs,
            [
                ("committee", VOTING),
                ("without unlabelled rows", "committee"),
                (DEFAULT, "without unlabelled rows"),
                (DEFAULT, "teacher"),
                ("with the learners of neural", "with the learners of round 0"),
                ("with the learners of neural", DEFAULT),
            ],
        ),
        "study-rivals": _create_baseline_table(runs),
    }
